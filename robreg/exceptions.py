"""The errors and warnings that robreg raises."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

MOST_NAMES_SHOWN = 8
_UNANNOUNCED = ContextVar("unannounced", default=False)


def listing(names: Sequence[object]) -> str:
    """Return names for a message, cut short if they are many."""
    hidden = len(names) - MOST_NAMES_SHOWN
    shown = ", ".join(repr(name) for name in names[:MOST_NAMES_SHOWN])
    return shown + (f" and {hidden} more" if hidden > 0 else "")


class DataError(ValueError):
    """The data cannot support the fit or the request."""


class ColumnError(DataError):
    """A `DataError` about particular columns.

    Parameters
    ----------
    template : str
        The message, with ``{columns}`` where the columns are to be named.
    columns : iterable of int
        Their positions.
    role : {"exog", "endog"}
        Whether they are predictors (or a model's only table) or responses.
    """

    def __init__(self, template: str, columns: Iterable[int], role: str = "exog") -> None:
        self.template = template
        self.columns = tuple(int(column) for column in columns)
        self.role = role
        super().__init__(template, self.columns, role)

    def __str__(self) -> str:
        return self.named(range(max(self.columns, default=0) + 1))

    def named(self, names: Sequence[object]) -> str:
        """Return the message, given the names of all columns of this role."""
        return self.template.replace("{columns}", listing([names[at] for at in self.columns]))


class SizeLimitError(ValueError):
    """The request is past a documented size limit."""


class ResamplingError(RuntimeError):
    """The data are too few to show how the estimate varies."""


class RobregWarning(UserWarning):
    """The base of robreg's warnings."""


class ConvergenceWarning(RobregWarning):
    """An iteration stopped at its limit before it had converged."""


class ExactFitWarning(RobregWarning):
    """Most rows lie exactly on a hyperplane, so the robust scatter is singular."""


def warn(message: str, category: type[RobregWarning], stacklevel: int) -> None:
    """Warn, unless the fit is one that the user never sees."""
    if not _UNANNOUNCED.get():
        warnings.warn(message, category, stacklevel=stacklevel + 1)


@contextmanager
def unannounced() -> Iterator[None]:
    """Silence `warn` in this thread alone, which the filters of `warnings` cannot do."""
    token = _UNANNOUNCED.set(True)
    try:
        yield
    finally:
        _UNANNOUNCED.reset(token)

"""The options that users pass: their checks, and the record of those of ``fit``."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from robreg.exceptions import listing

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | np.random.RandomState | None

DEFAULT_SEED = 0

_Method = TypeVar("_Method", bound=Callable[..., Any])


def suggestion(word: object, candidates: Iterable[object]) -> str:
    """Return a sentence that offers the candidate nearest to a misspelt word, if any is near."""
    spellings = {str(candidate).casefold().strip(): candidate for candidate in candidates}
    near = difflib.get_close_matches(str(word).casefold(), spellings, n=1)
    return f" Did you mean {spellings[near[0]]!r}?" if near else ""


def spellchecked(method: _Method) -> _Method:
    """Make a method answer an unknown keyword with the options that it does have."""
    known = list(inspect.signature(method).parameters)[1:]

    @functools.wraps(method)
    def checked(self: object, *args: Any, **options: Any) -> object:
        for name in options:
            if name not in known:
                owner = vars(self).get("_results", self)  # a part speaks for its results
                raise TypeError(
                    f"{type(owner).__name__}.{method.__name__} has no option {name!r}."
                    f"{suggestion(name, known)} Its options are {', '.join(known)}."
                )
        return method(self, *args, **options)

    return cast(_Method, checked)


def choice(name: str, value: object, choices: Sequence[str]) -> str:
    """Return one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} must be one of {listed}; got {value!r}.{suggestion(value, choices)}"
        )
    return value


def locate(
    argument: str, item: object, names: Sequence[str], places: dict[str, int] | None = None
) -> int:
    """Return the position of a name. An integer that is no name is a position."""
    places = places or {name: position for position, name in enumerate(names)}
    if str(item) in places:
        return places[str(item)]
    if isinstance(item, int | np.integer) and -len(names) <= item < len(names):
        return int(item) % len(names)
    raise ValueError(
        f"{argument} must be one of {listing(names)}; got {item!r}.{suggestion(item, names)}"
    )


def flag(name: str, value: object) -> bool:
    """Return True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def count(name: str, value: object, least: int = 1) -> int:
    """Return an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    return int(value)


def optional_count(name: str, value: object, least: int = 1) -> int | None:
    """Return None, or an integer of at least `least`."""
    return None if value is None else count(name, value, least)


def fraction(name: str, value: object, upper: float = 1.0, *, closed: bool = False) -> float:
    """Return a number above 0 and below `upper`, or equal to it if `closed`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (0 < number < upper or (closed and number == upper)):
        limit = "at most" if closed else "below"
        raise ValueError(f"{name} must be above 0 and {limit} {upper:g}; got {value!r}.")
    return number


def support(value: object) -> float:
    """Return a share of the rows as a float, or a number of rows as an int."""
    if isinstance(value, Real) and not isinstance(value, bool):
        if isinstance(value, Integral) and int(value) > 1:
            return int(value)
        if 0.5 <= float(value) <= 1:
            return float(value)
    raise ValueError(
        f"support must be a fraction from 0.5 to 1, or an integer number of rows; got {value!r}."
    )


def workers(value: object) -> int | None:
    """Return a number of workers as joblib counts them."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or value == 0:
        raise ValueError(f"n_jobs must be a positive integer, or -1 for all cores; got {value!r}.")
    return int(value)


def seed(rng: Seed, default: int = DEFAULT_SEED) -> int:
    """Return an integer seed, which unlike a generator can be stored and used again."""
    if rng is None:
        return default
    if isinstance(rng, np.random.RandomState):
        return int(rng.randint(2**31))
    if isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**63))
    if isinstance(rng, bool) or not isinstance(rng, Integral) or rng < 0:
        raise ValueError(f"rng must be a non-negative integer or a numpy Generator; got {rng!r}.")
    return int(rng)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The checked options of ``fit`` that define an estimator, as each model documents them.

    A model leaves those that it lacks as they are here.

    Attributes
    ----------
    refine, screen : bool or None
        None in a classical fit.
    basis : callable or None
        The function of y, if it can serve new rows.
    normalize : tuple of int
        The positions of the predictors that were named.
    grouped : bool
        Whether ``groups`` was given.
    """

    n_components: int | None = None
    max_components: int | None = None
    rule: str = "near-minimum"
    rank: int | None = None
    n_slices: int | None = None
    basis: Any = None
    normalize: tuple[int, ...] = ()
    grouped: bool = False
    scale: bool = False
    support: float = 1.0
    efficiency: float = 0.95
    breakdown: float = 0.5
    regression: str = "mcd"
    refine: bool | None = None
    screen: bool | None = None
    despike: bool = False


def tuning(efficiency: object, breakdown: object) -> dict[str, Any]:
    """Return the options of a τ-estimator."""
    return {
        "efficiency": fraction("efficiency", efficiency),
        "breakdown": fraction("breakdown", breakdown, 0.5, closed=True),
    }


def refuse(why: str, **given: object) -> None:
    """Raise if any of these options was given, as it could not affect the fit."""
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"{name}= cannot affect this fit. {why}")

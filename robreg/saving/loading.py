"""Rebuilding models and results from what was saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from robreg.exceptions import DataError
from robreg.saving import archive, saved_model
from robreg.saving.user_objects import with_context

MODELS: dict[str, Any] = {}  # each model's class enters itself here, by name


def restore(saved: archive.State, context: Mapping[str, Any] | None = None) -> Any:
    """Rebuild a model or its results from plain state. Pickles call this, so it never moves."""
    try:
        name, rows, fitted = saved_model.parts(saved)
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"This saved model is damaged, or comes from a newer robreg ({error!r})."
        ) from error
    model = MODELS[name]._of(with_context(rows, context.get) if context else rows)
    return model if fitted is None else model._results(model, *fitted)


restore.__module__ = "robreg"


def load(file: archive.File, context: Mapping[str, Any] | None = None) -> Any:
    """Load results that ``save`` wrote.

    A formula is code, so load only files that you trust.

    Parameters
    ----------
    file : path or binary file
    context : mapping, optional
        By name, functions of your own that the formula uses and that could not be saved.

    Returns
    -------
    Results
        Of the class that was saved.
    """
    return restore(archive.read(file), context)

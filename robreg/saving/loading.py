"""Rebuilding models and results from what was saved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from robreg.data.sample import Sample
from robreg.exceptions import DataError
from robreg.saving import archive, codec

MODELS: dict[str, Any] = {}  # each model's class enters itself here, by name


def restore(saved: archive.State, context: Mapping[str, Any] | None = None) -> Any:
    """Rebuild a model or its results from plain state. Pickles call this, so it never moves."""
    saved = archive.upgrade(saved)
    if saved["model"] not in MODELS:
        raise DataError(f"This robreg has no model {saved['model']!r}. Upgrade robreg to load it.")
    rows = codec.decode(saved["sample"], Sample)
    if context:
        rows = rows.with_context(context.get)
    model = MODELS[saved["model"]]._of(rows)
    return model._results._from_state(model, saved) if "fit" in saved else model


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

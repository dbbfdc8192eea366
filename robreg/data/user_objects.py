"""The caller's own functions and constants, as a loaded model holds them."""

from __future__ import annotations

import functools
import importlib
import pickle
import sys
from dataclasses import dataclass
from typing import Any

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Unavailable:
    """Stands for an object that was left behind. `reason` follows "which"."""

    reason: str


class Packed:
    """A module's name or an object's pickle, which runs no code until its value is needed.

    As a label of a row or a level, it prints and compares as its value.
    """

    def __init__(
        self, content: str | bytes, python: str | None = None, loads: Any = pickle.loads
    ) -> None:
        self.content, self._loads = content, loads
        self.python = python  # the only version that can run it, if it may hold byte code

    @functools.cached_property
    def value(self) -> object:
        """The object, or `Unavailable`."""
        if self.python not in (None, PYTHON):
            return Unavailable(f"was saved under Python {self.python}")
        try:
            if isinstance(self.content, str):
                return importlib.import_module(self.content)
            return self._loads(self.content)
        except Exception as error:  # noqa: BLE001 - this runs the caller's code
            return Unavailable(f"cannot be rebuilt here ({type(error).__name__}: {error})")

    def __eq__(self, other: object) -> bool:
        return bool(self.value == unpack(other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return str(self.value)


def unpack(value: Any) -> Any:
    """Return a value with all that is `Packed` in it rebuilt, or `Unavailable` if any of it is."""
    if isinstance(value, Packed):
        return value.value
    if type(value) not in (list, tuple, dict):
        return value
    items = [unpack(item) for item in (value.items() if type(value) is dict else value)]
    return next((it for it in items if isinstance(it, Unavailable)), None) or type(value)(items)

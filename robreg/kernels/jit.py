"""How kernels are compiled, and the array types they take."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Full fastmath would make isnan false. These two flags are enough to vectorise sums.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls: serial, free of the GIL and cached on disk."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    # Numba checks only the function's own file for edits, though its machine code includes what it
    # calls. It names cache files after the function, so the name stands for all the sources.
    function.__qualname__ += f"_{_DIGEST}"
    uncached: Any = numba.njit(**_OPTIONS)(function)
    try:
        cached: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable cache directory
        return cast(_Function, uncached)
    compile_cached = cached.compile

    def compile_despite_cache(signature: tuple[Any, ...]) -> Any:
        """Numba calls this for each new set of argument types, from Python or from a kernel."""
        for _ in range(2):
            try:
                entry_point = compile_cached(signature)
            except Exception:  # noqa: BLE001 - damage can raise anything; a real fault recurs below
                _delete(cached, lambda name: f".{function.__qualname__}-" in name)
            else:
                if cached.stats.cache_misses:
                    _delete(cached, lambda name: _DIGEST not in name)
                return entry_point
        entry_point = uncached.compile(signature)
        cached.add_overload(uncached.overloads[signature])
        return entry_point

    cached.compile = compile_despite_cache
    return cast(_Function, cached)


def _delete(cached: Any, is_useless: Callable[[str], bool]) -> None:
    """Delete files from the kernels' cache directory, if that is allowed."""
    with suppress(OSError):
        for path in Path(cached.stats.cache_path).glob("*.nb[ic]"):
            if is_useless(path.name):
                path.unlink()


def inner(function: _Function) -> _Function:
    """Compile a function for other kernels only. With no Python wrapper it compiles faster."""
    return register_jitable(**_OPTIONS)(function)

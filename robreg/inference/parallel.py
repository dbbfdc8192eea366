"""Running refits and replicates on joblib, with the same outcome on any number of workers."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from robreg.kernels.jit import Floats

_Outcome = TypeVar("_Outcome")
Batch = Callable[[np.random.Generator, range], Floats]

# Ctrl-C is seen only between batches, so large data gets small ones.
_CELLS_PER_BATCH = 4_000_000
_LARGEST_BATCH = 32
_SECONDS_BEFORE_BAR = 2.0
_CELLS_WORTH_THREADS = 3_000_000


def run_all(
    function: Callable[[Any], Any], items: Sequence[Any], n_jobs: int | None, label: str
) -> list[Any]:
    """Return `function` of each item. Workers are threads, unless a joblib backend is chosen."""
    from joblib import Parallel, delayed

    n_jobs = _workers(n_jobs)
    with _single_threaded_blas():
        try:
            run = Parallel(n_jobs, prefer="threads", return_as="generator")
        except ValueError:  # some backends return only when all is done
            run = Parallel(n_jobs)
        return list(_with_progress(run(map(delayed(function), items)), len(items), label))


@contextmanager
def started(task: Callable[[], _Outcome], n_jobs: int | None) -> Iterator[Callable[[], _Outcome]]:
    """Yield a function that returns a task's outcome. With several workers the task starts now."""
    with ThreadPoolExecutor(1) as thread:
        yield task if _workers(n_jobs) in (None, 1) else thread.submit(task).result


def _workers(n_jobs: int | None) -> int | None:
    """Return `n_jobs`, or else joblib's setting, which a preference for threads would override."""
    from joblib.parallel import get_active_backend

    return n_jobs or get_active_backend()[1]


def replicate(
    batch: Batch,
    total: int,
    *,
    cells: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    label: str = "bootstrap",
) -> Floats:
    """Compute `total` replicates, (total, ...), in batches with random streams of their own.

    `batch` takes a generator and a range of replicate numbers, and returns a row for each.
    `cells` is the size of the data that one replicate works on.
    """
    size = min(max(_CELLS_PER_BATCH // max(cells, 1), 1), _LARGEST_BATCH)
    ranges = [range(start, min(start + size, total)) for start in range(0, total, size)]
    seeded = partial(_run, batch, int(rng.integers(2**63)))
    return np.concatenate(run_all(seeded, ranges, n_jobs, label))


def _run(batch: Batch, entropy: int, numbers: range) -> Floats:
    return batch(np.random.default_rng([entropy, numbers.start]), numbers)


def _with_progress(finished: Any, total: int, label: str) -> Any:
    from tqdm import tqdm

    # A notebook's stream is no terminal, but draws the bar. None means "on a terminal only".
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(
        finished, total=total, desc=label, delay=_SECONDS_BEFORE_BAR, leave=False, disable=disable
    )


@lru_cache(maxsize=1)
def _blas_libraries(n_modules: int) -> Any:
    """Find the BLAS libraries. That is slow, so it is redone only when `n_modules` changes."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def blas_threads_for(cells: int) -> AbstractContextManager[Any]:
    """Return a context that holds BLAS to one thread, unless the data is large.

    NumPy and SciPy each bring a BLAS. On small products their idle threads fight for the cores.
    """
    return _single_threaded_blas() if cells < _CELLS_WORTH_THREADS else nullcontext()


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    # The limit is process-wide, so overlapping runs in other threads could leave it in place.
    in_main = threading.current_thread() is threading.main_thread()
    libraries = _blas_libraries(len(sys.modules)) if in_main else []
    before = {it: count for it in libraries if (count := it.get_num_threads()) != 1}
    try:
        for library in before:  # threadpoolctl's own limit costs a twentieth of a small fit
            library.set_num_threads(1)
        yield
    finally:
        for library, count in before.items():
            library.set_num_threads(count)

"""Running many seeded replicates, with the same outcome on any number of workers."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from robreg.kernels.jit import Floats

Batch = Callable[[np.random.Generator, range], Floats]

# Ctrl-C is seen only between batches, so large data gets small ones.
_CELLS_PER_BATCH = 4_000_000
_LARGEST_BATCH = 32
_SECONDS_BEFORE_BAR = 2.0
_CELLS_WORTH_THREADS = 3_000_000


def replicate(
    batch: Batch,
    total: int,
    *,
    cells: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    label: str = "bootstrap",
) -> Floats:
    """Compute `total` replicates in batches, each batch with a random stream of its own.

    Parameters
    ----------
    batch : callable
        Takes a generator and a range of replicate numbers; returns a row for each.
    total : int
        The number of replicates.
    cells : int
        The size of the data that one replicate works on. It sets the size of a batch.
    rng : Generator
        The source of the batches' seeds.
    n_jobs : int, optional
        As in joblib. Workers are threads unless a joblib backend has been chosen.
    label : str
        The title of the progress bar.

    Returns
    -------
    ndarray, (total, ...)
    """
    return replicate_all([(batch, total)], cells=cells, rng=rng, n_jobs=n_jobs, label=label)[0]


def replicate_all(
    jobs: Sequence[tuple[Batch, int]],
    *,
    cells: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
    label: str = "bootstrap",
) -> list[Floats]:
    """Do as `replicate` for several batches and their totals, on one pool of workers."""
    from joblib import Parallel, delayed

    size = min(max(_CELLS_PER_BATCH // max(cells, 1), 1), _LARGEST_BATCH)
    seeds = rng.integers(2**63, size=len(jobs)).tolist()
    work = [
        (job, range(start, min(start + size, total)))
        for job, (_, total) in enumerate(jobs)
        for start in range(0, total, size)
    ]
    tasks = (delayed(_run)(jobs[job][0], seeds[job], numbers) for job, numbers in work)
    parts: list[list[Floats]] = [[] for _ in jobs]
    with _single_threaded_blas(), _progress_bar(sum(total for _, total in jobs), label) as bar:
        try:
            run = Parallel(
                n_jobs, prefer="threads", return_as="generator", pre_dispatch="16*n_jobs"
            )
        except ValueError:  # the multiprocessing backend returns only when all is done
            run = Parallel(n_jobs)
        finished = run(tasks)
        for part, (job, _) in zip(finished, work, strict=True):
            parts[job].append(part)
            bar.update(len(part))
    return [np.concatenate(job) for job in parts]


def _run(batch: Batch, entropy: int, numbers: range) -> Floats:
    return batch(np.random.default_rng([entropy, numbers.start]), numbers)


def _progress_bar(total: int, label: str) -> Any:
    from tqdm import tqdm

    # A notebook's stream is no terminal, but draws the bar. None means "on a terminal only".
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(total=total, desc=label, delay=_SECONDS_BEFORE_BAR, leave=False, disable=disable)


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

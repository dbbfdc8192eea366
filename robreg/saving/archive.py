"""The file that holds a saved model: a zip archive of JSON and NumPy arrays."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from robreg.exceptions import DataError

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
State: TypeAlias = dict[str, Any]

FORMAT_VERSION = 1

# A change of format raises the version, and adds here the step up from the version before.
MIGRATIONS: dict[int, Callable[[State], State]] = {}

_MANIFEST = "robreg.json"


def upgrade(state: State) -> State:
    """Return state of any earlier format version in the present one."""
    if state["version"] > FORMAT_VERSION:
        raise DataError(
            f"This model was saved in format version {state['version']} by a newer robreg, and "
            f"this one reads up to version {FORMAT_VERSION}. Upgrade robreg to load it."
        )
    for version in range(state["version"], FORMAT_VERSION):
        state = MIGRATIONS[version](state)
    return state


def write(state: State, file: File) -> None:
    """Write state to a file. If that fails, what the path held before is still there."""
    if not isinstance(file, str | os.PathLike):
        _write_archive(state, file)
        return
    path = Path(file).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(file)!r}: its folder does not exist.")
    partial = path.with_name(f".robreg-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, partial)
            _write_archive(state, stream)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_archive(state: State, stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:

        def store(array: np.ndarray) -> dict[str, str]:
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            return {"array": name}

        manifest = json.dumps(state, default=store)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED)


def read(file: File) -> State:
    """Return the state in a file."""
    try:
        with zipfile.ZipFile(file) as archive:

            def fetch(entry: dict[str, Any]) -> Any:
                if entry.keys() != {"array"}:
                    return entry
                with archive.open(entry["array"]) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            return dict(json.loads(archive.read(_MANIFEST), object_hook=fetch))
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        name = repr(os.fspath(file)) if isinstance(file, str | os.PathLike) else "This file"
        raise DataError(
            f"{name} was not written by save(), or is damaged ({error}). A file from pickle or "
            "joblib is opened with the same library."
        ) from error

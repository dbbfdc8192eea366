"""The file that holds plain state: a zip archive of JSON and NumPy arrays."""

from __future__ import annotations

import io
import json
import math
import os
import secrets
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from robreg.exceptions import DataError

File = str | os.PathLike[str] | IO[bytes]
State = dict[str, Any]

_MANIFEST = "robreg.json"
_SEAL_LENGTH = 24


def write(state: State, file: File) -> None:
    """Write state to a file. If that fails, what the path held before is still there."""
    content = _to_bytes(state)
    if not isinstance(file, str | os.PathLike):
        file.write(content)
        return
    path = Path(file).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(file)!r}: its folder does not exist.")
    partial = path.with_name(f".robreg-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, partial)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(file: File) -> State:
    """Return the state in a file."""
    if isinstance(file, str | os.PathLike):
        name = repr(os.fspath(file))
        content = Path(file).read_bytes()
    else:
        if file.seekable():
            file.seek(0)
        name, content = "This file", file.read()
    try:
        return _from_bytes(content)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and its decompressors have no common class of errors
        raise DataError(
            f"{name} was not written by save(), or is damaged ({error}). A file from pickle or "
            "joblib is opened with the same library."
        ) from error


def _seal(content: memoryview) -> bytes:
    """Return the archive's comment, which covers the headers that zip's own checksums do not."""
    return b"%016x%08x" % (len(content), zlib.crc32(content))


def _to_bytes(state: State) -> memoryview:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        manifest = json.dumps(_to_json(state, archive), allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED)
        archive.comment = bytes(_SEAL_LENGTH)
    content = stream.getbuffer()
    content[-_SEAL_LENGTH:] = _seal(content[:-_SEAL_LENGTH])
    return content


def _to_json(value: Any, archive: zipfile.ZipFile) -> object:
    if isinstance(value, dict):
        return {key: _to_json(item, archive) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_json(item, archive) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": _to_json(list(value), archive)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, np.ndarray):
        name = f"{len(archive.filelist)}.npy"
        with archive.open(name, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, value, allow_pickle=False)
        return {"$array": name}
    return value


def _from_bytes(content: bytes) -> State:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Version 1 has no seal, nor has an archive that a zip tool has repacked.
        if not (content[-22:-18] == b"PK\5\6" and content[-2:] == bytes(2)):
            seal = content[-_SEAL_LENGTH:]
            if seal != _seal(memoryview(content)[:-_SEAL_LENGTH][-int(seal[:16], 16) :]):
                raise ValueError("its checksum is wrong")
        # Only reading a member to its end verifies it.
        members = {name: archive.read(name) for name in archive.namelist()}
    array = "array" if json.loads(members[_MANIFEST])["version"] == 1 else "$array"

    def from_json(entry: dict[str, Any]) -> object:
        if array in entry:
            return np.load(io.BytesIO(members.pop(entry[array])))  # which refuses pickles
        if "$tuple" in entry:
            return tuple(entry["$tuple"])
        return float(entry["$float"]) if "$float" in entry else entry

    return json.loads(members[_MANIFEST], object_hook=from_json)

"""The file itself: strict JSON, no spelling of a dependency's, and no damage that goes unseen."""

import io
import json
import zipfile

import numpy as np
import pytest

import robreg as rr
from robreg.saving import archive
from tests.base.helpers import ALL, arrays, each, fit, fit_formula, table
from tests.saving.make_fixtures import SAVED, to_bytes


def flipped(content, position, bits):
    return io.BytesIO(
        content[:position] + bytes([content[position] ^ bits]) + content[position + 1 :]
    )


@pytest.fixture(scope="module")
def small():
    stream = io.BytesIO()
    archive.write({"version": 2, "values": [np.arange(3.0), np.eye(2, dtype=bool)]}, stream)
    assert archive.read(stream)["values"][0].tolist() == [0, 1, 2]
    return stream.getvalue()


@pytest.mark.parametrize("bits", [1, 8, 16, 24, 32, 128, 255])
def test_a_change_to_any_byte_is_an_error(small, bits):
    for position in range(len(small)):
        with pytest.raises(rr.DataError, match="is damaged"):
            rr.load(flipped(small, position, bits))


def test_a_file_cut_short_anywhere_is_an_error(small):
    for length in range(len(small)):
        with pytest.raises(rr.DataError, match="is damaged"):
            rr.load(io.BytesIO(small[:length]))


def test_a_change_to_an_arrays_header_is_an_error_in_version_1_too():
    content = (SAVED / "v1" / "SIMPLS.robreg").read_bytes()
    headers = [at for at in range(len(content)) if content.startswith(b"\x93NUMPY", at)]
    assert len(headers) > 10
    for at in headers:
        with pytest.raises(rr.DataError, match="CRC"):
            rr.load(flipped(content, at + 8, 16))


def test_a_file_that_a_zip_tool_has_repacked_still_opens():
    results, repacked = fit("SIMPLS", *arrays()), io.BytesIO()
    old = zipfile.ZipFile(io.BytesIO(to_bytes(results)))
    with old, zipfile.ZipFile(repacked, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    np.testing.assert_array_equal(rr.load(repacked).predict(), results.predict())


def test_a_stream_that_was_written_twice_holds_the_later_results():
    stream = io.BytesIO()
    for name in ("SIMPLS", "MCD"):
        fit(name, *arrays()).save(stream)
    assert isinstance(rr.load(stream), rr.MCDResults)


def strict_json(content):
    with zipfile.ZipFile(io.BytesIO(content)) as file:
        return json.loads(file.read("robreg.json"), parse_constant=pytest.fail)


@each(ALL)
def test_the_json_is_valid(name):
    assert strict_json(to_bytes(fit(name, *arrays())))["model"] == name


def test_constants_that_json_lacks_or_that_look_like_tags_come_back():
    odd = {"$array": np.inf, "array": (-np.inf, {"array": "0.npy"}), 3: np.nan}
    context = {"ODD": odd}
    results = fit_formula("SIMPLS", table(), "b + I(a * len(repr(ODD)))", context=context)
    strict_json(to_bytes(results))
    assert rr.load(io.BytesIO(to_bytes(results))).predict(table()).equals(results.predict(table()))

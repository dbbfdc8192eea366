"""The schema covers every record, and keeps files apart from how records hold their fields."""

import dataclasses
import io

import pytest

import robreg as rr
from robreg.saving import archive, saved_model, schema
from robreg.saving.schema import Each, Either, Record
from tests.base.helpers import arrays, fit
from tests.saving.make_fixtures import SAVED


def within(entry):
    if isinstance(entry, Either):
        return [it for kind in (entry.usual, *entry.others.values()) for it in within(kind)]
    record = entry.record if isinstance(entry, Each) else entry
    return [record, *(inner for nested in record.nested.values() for inner in within(nested))]


RECORDS = {
    record.cls.__name__: record
    for entry in vars(schema).values()
    if isinstance(entry, Record)
    for record in within(entry)
}


@pytest.mark.parametrize("name", RECORDS)
def test_the_schema_mentions_each_field_of_a_record(name):
    record = RECORDS[name]
    mentioned = [*record.fields.values(), *record.unsaved.split()]
    assert sorted(mentioned) == sorted(field.name for field in dataclasses.fields(record.cls))


def test_a_record_that_the_schema_calls_plain_is_refused():
    results = fit("MCD", *arrays())
    with pytest.raises(TypeError, match="Screening.*schema"):
        Record(type(results._fit), "screening").encode(results._fit)


def test_fields_can_be_renamed_and_added_under_a_file():
    before = dataclasses.make_dataclass("Before", ["size"])
    after = dataclasses.make_dataclass("After", ["count", "extra", ("cache", int, 0)])
    stored = Each(Record(before, "size")).encode({"$array": before(3)})
    today = Record(after, "size", renamed={"size": "count"}, added={"extra": 7}, unsaved="cache")
    assert Each(today).decode(stored) == {"$array": after(3, 7)}


def test_steps_are_taken_in_order_from_the_files_version(monkeypatch):
    path, version = SAVED / "v1" / "SIMPLS.robreg", saved_model.FORMAT_VERSION
    intercept = rr.load(path).params.iloc[0]

    def shift(saved):
        saved["fit"]["intercept"] = saved["fit"]["intercept"] + 1
        return saved

    monkeypatch.setattr(saved_model, "FORMAT_VERSION", version + 1)
    monkeypatch.setitem(saved_model.STEPS, version, shift)
    assert rr.load(path).params.iloc[0] == intercept + 1


@pytest.mark.parametrize("change", [lambda plan: plan.pop("seed"), lambda plan: plan.update(new=1)])
def test_a_field_too_few_or_too_many_is_not_passed_over(change):
    saved, stream = fit("SIMPLS", *arrays())._state(), io.BytesIO()
    change(saved["plan"])
    archive.write(saved, stream)
    with pytest.raises(rr.DataError, match="damaged, or comes from a newer.*Plan"):
        rr.load(stream)

"""How a schema is written, and how it turns records into plain state and back."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from robreg.saving import values


@dataclass(frozen=True)
class Record:
    """What is stored of a dataclass. Its state is a dict by stored name, or None for None.

    Attributes
    ----------
    cls : type
    plain : str
        The stored names of the fields that hold no records, with spaces between them.
    nested : dict of Record or Each
        The stored names of the fields that do.
    renamed : dict of str
        From a stored name to the field's name, where they differ.
    added : dict
        From a stored name to the plain state that it has in files which lack it.
    unsaved : str
        The fields that are not stored, and so take their defaults on loading.
    """

    cls: type
    plain: str
    nested: Mapping[str, Record | Each | Either] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    added: Mapping[str, Any] = field(default_factory=dict)
    unsaved: str = ""

    @property
    def fields(self) -> dict[str, str]:
        """From each stored name to the name of its field."""
        stored = [*self.plain.split(), *self.nested, *self.added]
        return {name: self.renamed.get(name, name) for name in stored}

    def encode(self, record: Any) -> dict[str, Any] | None:
        """Return the state of a record."""
        if record is None:
            return None
        return {
            name: self._coder(name).encode(getattr(record, attribute))
            for name, attribute in self.fields.items()
        }

    def decode(self, state: dict[str, Any] | None) -> Any:
        """Return the record that has this state."""
        if state is None:
            return None
        state, fields = {**self.added, **state}, self.fields
        if odd := sorted(state.keys() ^ fields.keys()):
            raise ValueError(f"the file and the schema of {self.cls.__name__} differ in {odd}")
        return self.cls(**{fields[name]: self._coder(name).decode(state[name]) for name in state})

    def _coder(self, name: str) -> Any:
        return self.nested.get(name, values)


@dataclass(frozen=True)
class Each:
    """A tuple, list or dict of records. Its state is the same kind of collection."""

    record: Record

    def encode(self, records: Any) -> object:
        """Return the state of the records."""
        state = _map(self.record.encode, records)
        return values.mapping(list(state.items())) if isinstance(state, dict) else state

    def decode(self, state: Any) -> Any:
        """Return the records that have this state."""
        if isinstance(state, dict) and "$dict" in state:
            state = dict(state["$dict"])
        return _map(self.record.decode, state)


@dataclass(frozen=True)
class Either:
    """The `usual` record, or one of some `others`, each under a stored name that it alone has."""

    usual: Record
    others: Mapping[str, Record]

    def encode(self, record: Any) -> dict[str, Any] | None:
        """Return the state of a record of any of the kinds."""
        kinds = (it for it in self.others.values() if isinstance(record, it.cls))
        return next(kinds, self.usual).encode(record)

    def decode(self, state: Any) -> Any:
        """Return the record that has this state."""
        kinds = (it for name, it in self.others.items() if name in (state or ()))
        return next(kinds, self.usual).decode(state)


def _map(function: Any, items: Any) -> Any:
    if isinstance(items, dict):
        return {key: function(item) for key, item in items.items()}
    return None if items is None else type(items)(map(function, items))


def without_rows(value: Any) -> Any:
    """Return a record in which every field declared with ``per_row`` is None, at any depth."""
    if type(value) in (dict, tuple):
        return _map(without_rows, value)
    if not values.is_record(value):
        return value
    changes = {
        it.name: None if it.metadata.get("per_row") else without_rows(getattr(value, it.name))
        for it in dataclasses.fields(value)
    }
    return dataclasses.replace(value, **changes)

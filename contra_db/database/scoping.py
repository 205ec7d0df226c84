"""Lets a registered `Database` work in a schema other than the one that its connection has in use."""

import functools
import inspect
from collections.abc import Callable

from duckdb import DuckDBPyRelation

from contra_db.database.base import DatabaseBase


def scope_methods[Class: type[DatabaseBase]](cls: Class) -> Class:
    """Make each public method and property of `cls` switch to its collection's schema, and back."""
    for name, member in inspect.getmembers(cls):
        if name.startswith("_") or name == "close":
            continue
        if isinstance(member, property) and member.fget:
            setattr(cls, name, property(_scope_method(member.fget)))
        elif inspect.isfunction(member):
            setattr(cls, name, _scope_method(member))
    return cls


def _scope_method(method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def call_in_schema(self: DatabaseBase, /, *arguments: object, **keywords: object) -> object:
        arguments = tuple(map(_materialize_relation, arguments))
        keywords = {name: _materialize_relation(value) for name, value in keywords.items()}
        with self._collection.use_own_schema():
            return _materialize_relation(method(self, *arguments, **keywords))

    return call_in_schema


def _materialize_relation(value: object) -> object:
    """A relation resolves its table names whenever it runs, so it must run before the search path changes."""
    return value.materialize() if isinstance(value, DuckDBPyRelation) else value

"""Parses the macros in `sql/`, and gives each public one its `collection` parameter.

A macro is written for the collection in the schema in use. `add_collection_parameter` wraps its body in CTEs
that have the names of the tables that it reads, and read those of the schema `collection` instead.
"""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from contra_db.storage.statements import find_sections, render_statement

_REDIRECTED_TABLES = (
    "_contra_meta",
    "_contra_trips",
    "_contra_tiles",
    "_contra_postings",
    "_contra_trajectories",
)
_SQL_TEXT = r"(?:--[^\n]*+|'[^']*+'|[^;'])"  # a semicolon in a comment or a string ends no statement
_STATEMENT_REST = r"(?:[^;'-]++|" + _SQL_TEXT + ")*+"
_PUBLIC_MACRO = re.compile(
    r"(?m)^(?P<comment>(?:--.*\n)*)(?P<prefix>CREATE OR REPLACE (?:TEMP )?MACRO )(?P<name>contra_\w+)"
    rf"\((?P<parameters>{_SQL_TEXT}*?)\s*\)\s+AS\s+(?P<table>TABLE\s+)?(?P<body>{_STATEMENT_REST})"
)
_HELPER_MACRO = re.compile(
    rf"CREATE OR REPLACE (?:TEMP )?MACRO (?P<name>_contra_\w+)(?P<definition>{_STATEMENT_REST})"
)
# A private name, also inside a string. Comments and tables that are located already match without the group.
_REFERENCE = re.compile(r"--.*|_contra_locate\(collection, '\w+'\)|(_contra_\w+)")


class Macro(NamedTuple):
    """A public macro as it is written in `sql/`."""

    name: str
    parameters: str
    is_table: bool
    comment: str  # the lines above the definition


def parse_public_macros(sql: str) -> list[Macro]:
    return [
        Macro(match["name"], match["parameters"], bool(match["table"]), match["comment"])
        for match in _PUBLIC_MACRO.finditer(sql)
    ]


def append_collection_parameter(parameters: str) -> str:
    """Return the parameter list with `collection` last, unless it has it already."""
    if re.search(r"\bcollection :=", parameters):
        return parameters
    return ", ".join(filter(None, [parameters, "collection := NULL"]))


@cache
def _read_macro_references() -> dict[str, set[str]]:
    """Return the names that each helper macro mentions, in any of its definitions."""
    references: dict[str, set[str]] = defaultdict(set)
    for match in _HELPER_MACRO.finditer("\n".join(find_sections("").values())):
        references[match["name"]] |= _find_references(match["definition"])
    return references


def _find_references(sql: str) -> set[str]:
    return set(filter(None, _REFERENCE.findall(sql)))


def _find_read_tables(body: str) -> list[str]:
    """Return the tables that a macro reads by their bare names, itself or through helper macros."""
    references, names, pending = _read_macro_references(), set[str](), _find_references(body)
    while pending:
        names |= pending
        pending = {name for macro in pending for name in references.get(macro, ())} - names
    return [table for table in _REDIRECTED_TABLES if table in names]


@cache
def add_collection_parameter(sql: str, default: str) -> str:
    """Rewrite each public macro in `sql`. `default` is the SQL for the schema that a NULL argument means.

    In a macro that has the parameter already, only `_contra_call`, `{{planar}}` and `{{collection}}`, the
    schema's name, are rewritten.
    """
    collection = f"coalesce(collection, {default})"

    @cache
    def locate_table(table: str) -> str:
        return render_statement("collection_macros.table", collection=collection, table=table)

    def rewrite_macro(match: re.Match[str]) -> str:
        head, parameters, body = match["prefix"] + match["name"], match["parameters"], match["body"]
        new_parameters = append_collection_parameter(parameters)
        new_body = (
            body.replace("_contra_call(", f"_contra_call_in({collection}, ")
            .replace("{{collection}}", collection)
            .replace("{{planar}}", f"(SELECT _m.planar FROM {locate_table('_contra_meta')} AS _m)")
        )
        redirections = ",\n".join(
            render_statement("collection_macros.redirect_table", name=name, table=locate_table(name))
            for name in (_find_read_tables(body) if new_parameters != parameters else ())
        )
        if redirections and match["table"]:
            return f"{head}({new_parameters}) AS TABLE WITH {redirections}\nFROM ({new_body}\n)"
        if redirections:
            return f"{head}({new_parameters}) AS (WITH {redirections}\nSELECT {new_body}\n)"
        if "{{planar}}" in body and ":=" not in parameters:  # a lambda or a constraint allows no subquery
            return f"{head}({parameters}) AS ({body}\n), ({parameters}, collection) AS ({new_body}\n)"
        return f"{head}({new_parameters}) AS {match['table'] or ''}{new_body}"

    return _PUBLIC_MACRO.sub(rewrite_macro, sql)

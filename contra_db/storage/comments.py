"""The comments that `duckdb_functions()`, `duckdb_views()` and `duckdb_columns()` show.

Their text is the block of `--` lines directly above the definition in `sql/`. In the block of a view, a line
`--   NAME, NAME: TEXT` describes columns, and the name `*` stands for the kept columns.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache

from contra_db.storage.macros import Macro, parse_public_macros
from contra_db.storage.statements import (
    Store,
    find_sections,
    quote_identifier,
    quote_literal,
    read_sections,
    render_statement,
)

_PUBLIC_VIEW = re.compile(r"(?m)^((?:--.*\n)*)CREATE OR REPLACE VIEW (contra_\w+)")
_COLUMN_LINE = re.compile(r"(?m)^--   ([\w*, ]+): (.*)\n")


def render_macro_comments(macros: Iterable[Macro], *qualifier: str) -> str:
    """Return the statements that comment on `macros`, which are in the database and schema `qualifier`."""
    texts = _read_macro_texts()
    return "".join(
        _render_comment("MACRO" + " TABLE" * macro.is_table, texts[macro.name], *qualifier, macro.name)
        for macro in macros
    )


def render_view_comments(store: Store, attribute_names: Collection[str], *qualifier: str) -> str:
    """Return the statements that comment on the existing public views in `qualifier`, and their columns."""
    statements = []
    for block, view in _PUBLIC_VIEW.findall("\n".join(find_sections("views").values())):
        statements.append(_render_comment("VIEW", _join_lines(_COLUMN_LINE.sub("", block)), *qualifier, view))
        texts = {name: text for names, text in _COLUMN_LINE.findall(block) for name in names.split(", ")}
        columns = [name for name in texts if name != "*"]
        if attribute_names and "*" in texts:  # DESCRIBE binds the view, which is slow
            columns = store.fetch_value("collection.column_names", table=quote_identifier(*qualifier, view))
        for column in columns:  # of two columns with one name, the built-in or the kept one has a prefix
            key = re.sub("^(contra_)+", "", column)
            is_kept = column in attribute_names or re.sub("^(source_)+", "", column) in attribute_names
            if is_kept and (key not in texts or f"contra_{column}" in columns):
                key = "*"
            statements.append(_render_comment("COLUMN", texts.get(key, ""), *qualifier, view, column))
    return "".join(statements)


@cache
def _read_macro_texts() -> dict[str, str]:
    """A stored macro's text also serves its compiled version."""
    sql = "\n".join([*find_sections("macro").values(), read_sections("public_macros")[""]])
    return {macro.name: _join_lines(macro.comment) for macro in parse_public_macros(sql)}


def _join_lines(block: str) -> str:
    return " ".join(line.removeprefix("--").strip() for line in block.splitlines())


def _render_comment(object_type: str, text: str, *name: str) -> str:
    fragments = {"type": object_type, "name": quote_identifier(*name), "text": quote_literal(text)}
    return render_statement("collection.comment", **fragments) + ";\n"

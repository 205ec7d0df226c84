"""Builds the `where` of a search from the filters of the page. No text of the page is used as SQL."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TypedDict

from contra_db.errors import InputError
from contra_db.storage.statements import quote_identifier, quote_literal
from contra_db.validation import make_value_error, to_float

OPERATORS = "=", "<>", "<", "<=", ">", ">=", "contains"
_NUMERIC_TYPE_SUFFIXES = "INT", "INTEGER", "FLOAT", "DOUBLE"


class Condition(TypedDict):
    column: str
    operator: str
    value: str


class Filters(TypedDict, total=False):
    """`start` and `end` are ISO 8601 times. An empty time or value is no filter."""

    start: str
    end: str
    conditions: list[Condition]


def build_where(filters: Filters, column_types: Mapping[str, str]) -> str | None:
    """Return the SQL condition for `filters`, which may name only the columns in `column_types`."""
    predicates = []
    if start := filters.get("start"):
        predicates.append(f"end_time >= {_format_time(start, 'start')}")
    if end := filters.get("end"):
        predicates.append(f"start_time <= {_format_time(end, 'end')}")
    predicates += [
        _format_condition(item, column_types) for item in filters.get("conditions", []) if item["value"]
    ]
    return " AND ".join(predicates) or None


def _format_time(text: str, name: str) -> str:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise make_value_error(text, name, "a time such as '2024-05-07 08:30'") from None
    return quote_literal(str(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time))


def _format_condition(condition: Condition, column_types: Mapping[str, str]) -> str:
    name, operator, value = condition["column"], condition["operator"], condition["value"]
    if name not in column_types:
        raise InputError(f"The collection has no column {name!r}; reload the page.")
    if operator not in OPERATORS:
        raise make_value_error(operator, "operator", f"one of {', '.join(OPERATORS)}")
    column, number = quote_identifier(name), to_float(value)
    if operator == "contains":
        return f"contains({column}::VARCHAR, {quote_literal(value)})"
    if column_types[name].endswith(_NUMERIC_TYPE_SUFFIXES):  # DuckDB would round '2.5' for an integer column
        if not math.isfinite(number):
            raise InputError(f"The column {name!r} holds numbers, and {value!r:.60} is not one.")
        is_integer = value.strip().removeprefix("-").isdecimal()  # a float cannot hold every BIGINT
        return f"{column} {operator} {int(value) if is_integer else number!r}"
    if column_types[name] == "VARCHAR" and operator not in ("=", "<>") and math.isfinite(number):
        return f"TRY_CAST({column} AS DOUBLE) {operator} {number!r}"  # as text, '10' is less than '9'
    return f"{column} {operator} {quote_literal(value)}"

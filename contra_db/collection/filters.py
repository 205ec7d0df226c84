"""Decide from DuckDB's bound plan whether a condition is a pure function of the trips' columns.

Binding expands macros and views and replaces variables by their values, so the plan shows everything that a
condition reads. Whatever is not listed here as pure is evaluated again on every use.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from contra_db.storage.statements import Store

type PlanNode = dict[str, Any]

_PURE_EXPRESSION_CLASSES = frozenset(
    f"BOUND_{name}" for name in ("BETWEEN", "CASE", "CONJUNCTION", "CONSTANT", "FUNCTION", "OPERATOR", "REF")
)
# DuckDB's own stability flag is no proof: it is the default for a user's Python function.
_PURE_FUNCTIONS = frozenset(
    """
    __between __cast = == != <> < <= > >= + - * / // % ** ^ & | << >> ~ || ~~ !~~ ~~* !~~* ~~~ ^@
    abs acos asin atan atan2 ceil cos degrees exp floor greatest isfinite isinf isnan least ln log log10
    pi pow power radians round sign sin sqrt tan trunc
    concat contains ends_with hash left len length lower ltrim md5 prefix regexp_extract regexp_full_match
    regexp_matches replace right rtrim split_part starts_with strpos substr substring suffix trim upper
    date_diff date_part date_trunc datediff datepart day dayname dayofweek dayofyear epoch hour isodow minute
    month monthname quarter second strftime week weekday year
    normalized_interval to_days to_hours to_minutes to_months to_seconds to_weeks to_years
    array_extract list_contains list_extract list_value struct_extract error st_intersects_extent
    """.split()  # noqa: SIM905
) | {"IS DISTINCT FROM", "IS NOT DISTINCT FROM"}
_SCAN_OPERATORS = frozenset({"LOGICAL_PROJECTION", "LOGICAL_FILTER", "LOGICAL_CROSS_PRODUCT", "LOGICAL_GET"})


class ConditionPlan(NamedTuple):
    """A summary of the plan of `SELECT ... FROM _contra_signature WHERE condition`, or of its self-join."""

    key: str  # equal for two plans only if they bind the same condition on the same data version
    reads_other_data: bool  # it has a subquery or a sample
    is_pure: bool


def read_filter_plan(store: Store, where: str) -> ConditionPlan | None:
    return summarize_plan(store.fetch_value("snapshot.filter_plan", {"filter": where}))


@lru_cache(maxsize=32)
def summarize_plan(plan_json: str, scan_count: int = 1) -> ConditionPlan | None:
    """Summarize the value of `_contra_plan`, which scans the trips `scan_count` times. None if invalid."""
    document = json.loads(plan_json, object_hook=_remove_location)
    if len(plans := document["plan"].get("plans", ())) != 1:
        return None
    operators = list(_iter_operators(plans[0]))
    types = [operator["type"] for operator in operators]
    reads_other_data = not (
        _SCAN_OPERATORS.issuperset(types)
        and types.count("LOGICAL_GET") == scan_count
        and types.count("LOGICAL_FILTER") == 1
    )
    conditions = [operator["expressions"] for operator in operators if operator["type"] == "LOGICAL_FILTER"]
    is_pure = not reads_other_data and all(map(_is_pure_node, _iter_nodes(conditions)))
    return ConditionPlan(json.dumps(document), reads_other_data, is_pure)


def _remove_location(node: PlanNode) -> PlanNode:
    """Remove the offset in the SQL text, which depends on how the view's name is qualified."""
    node.pop("query_location", None)
    return node


def _iter_operators(operator: PlanNode) -> Iterator[PlanNode]:
    yield operator
    for child in operator.get("children", ()):
        yield from _iter_operators(child)


def _iter_nodes(value: object) -> Iterator[PlanNode]:
    """Yield every JSON object in `value`, at any depth."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iter_nodes(member)


def _is_pure_node(node: PlanNode) -> bool:
    """Functions and casts on a type with a time zone read the settings TimeZone and Calendar."""
    if "TIME ZONE" in (type_name := str(node.get("id", ""))) or "TZ" in type_name or type_name == "VARIANT":
        return False
    if "qname" in node and node["qname"]["path"][-1] not in _PURE_FUNCTIONS:
        return False
    return "expression_class" not in node or node["expression_class"] in _PURE_EXPRESSION_CLASSES

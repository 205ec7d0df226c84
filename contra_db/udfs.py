"""The UDFs through which SQL macros execute requests. sql/udf_macros.sql builds their argument."""

import json
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from contra_db.analysis.clustering.request import Cluster
from contra_db.analysis.deviations.request import Deviations
from contra_db.collection.catalog import list_collections
from contra_db.collection.filters import read_filter_plan, summarize_plan
from contra_db.collection.session import Collection
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.export.geoarrow import encode_wkb
from contra_db.geometry.tracks import Flags, Ints, compute_offsets
from contra_db.procedures import register_procedures
from contra_db.queries.areas import ClipTrips, CountFlows, FindCrossings, FindVisits
from contra_db.queries.busiest import Busiest
from contra_db.queries.distance import Distance
from contra_db.queries.encounters import Encounters
from contra_db.queries.overlaps import Overlaps
from contra_db.queries.pairs import Pairs
from contra_db.queries.passes import Passes
from contra_db.queries.query_parser import IN_SQL
from contra_db.queries.request import Request
from contra_db.queries.similar import Similar
from contra_db.queries.stops import Stops
from contra_db.queries.table_join import TableJoin
from contra_db.queries.timeline import InterpolatePositions, ResampleTrips, SummarizeTrips
from contra_db.storage import arrow
from contra_db.storage.comments import render_macro_comments
from contra_db.storage.connection import Connection
from contra_db.storage.macros import add_collection_parameter, parse_public_macros
from contra_db.storage.statements import find_sections, quote_identifier, quote_literal

# Each UDF is called by the `macro` section of a file in sql/.
REQUESTS_BY_UDF: dict[str, type[Request[Any]]] = {
    "_contra_execute_busiest": Busiest,
    "_contra_execute_clip_trips": ClipTrips,
    "_contra_execute_clusters": Cluster,
    "_contra_execute_count_flows": CountFlows,
    "_contra_execute_deviations": Deviations,
    "_contra_execute_distance": Distance,
    "_contra_execute_encounters": Encounters,
    "_contra_execute_find_crossings": FindCrossings,
    "_contra_execute_find_visits": FindVisits,
    "_contra_execute_interpolate_positions": InterpolatePositions,
    "_contra_execute_overlaps": Overlaps,
    "_contra_execute_pairs": Pairs,
    "_contra_execute_passes": Passes,
    "_contra_execute_resample_trips": ResampleTrips,
    "_contra_execute_similar": Similar,
    "_contra_execute_stops": Stops,
    "_contra_execute_table_join": TableJoin,
    "_contra_execute_summarize_trips": SummarizeTrips,
}
_CALL_TYPE = "STRUCT(request VARCHAR, mask BLOB, row VARCHAR)"
_SQL_TYPES = {
    pa.string(): "VARCHAR",
    pa.float64(): "DOUBLE",
    pa.int64(): "BIGINT",
    pa.bool_(): "BOOLEAN",
    pa.binary(): "BLOB",
    arrow.TIME: "TIMESTAMP",
}

_collections_by_name: dict[str, Collection] = {}  # an entry lives as long as its owner connection
_installed_collection_names: weakref.WeakKeyDictionary[Connection, str] = weakref.WeakKeyDictionary()


def install_macros(collection: Collection, owner: Connection) -> None:
    """Define the compiled macros on this thread's connection.

    Without a `collection` argument they read the schema in use or, if that holds no collection, `collection`.
    """
    store = collection.store
    if _installed_collection_names.get(store.connection) == collection.name:
        return
    if not store.is_in_transaction():  # in a transaction, an earlier call has registered the UDFs
        register_procedures(collection, _get_collection)
        store.add_function("_contra_encode_mask", _encode_masks, ["VARCHAR", "VARCHAR", "BIGINT[]"], "BLOB")
        store.add_function(
            "_contra_can_defer_filter", _can_defer_filters, ["VARCHAR"] * 3, "BOOLEAN", is_pure=True
        )
        store.add_function("_contra_encode_wkb", _encode_lines, ["DOUBLE[]"] * 2, "BLOB", is_pure=True)
        for name, request_class in REQUESTS_BY_UDF.items():
            fields = ", ".join(
                f"{quote_identifier(f.name)} {_SQL_TYPES[f.type]}" for f in request_class.schema
            )
            argument_types = [_CALL_TYPE, *filter(None, [request_class.operand_type])]
            store.add_function(name, _make_udf(name), argument_types, f"STRUCT({fields})[]")
    store.run("udf_macros", name=collection.name)
    _, current_schema = store.fetch_rows("collection.current_schema")[0]
    default = quote_literal(collection.schema)
    if current_schema == collection.schema or current_schema in list_collections(store):
        default = "current_schema()"
    definitions = "\n".join(find_sections("macro").values())
    store.execute(add_collection_parameter(definitions, default))
    store.execute(render_macro_comments(parse_public_macros(definitions), "temp", "main"))
    collection.register_for_macros()
    if collection.name not in _collections_by_name:
        _collections_by_name[collection.name] = collection
        weakref.finalize(owner, _collections_by_name.pop, collection.name)
    _installed_collection_names[store.connection] = collection.name


def _get_collection(name: str) -> Collection:
    return _collections_by_name[name]


def _find_collection(address: str) -> Collection:
    name, _, schema = address.partition("/")
    return _get_collection(name).get_sibling(schema)


@contextmanager
def _open_snapshot(address: str, version: str) -> Iterator[Snapshot]:
    collection = _find_collection(address)
    with IN_SQL.set(True), collection.use_udf_cursor():
        yield collection.get_snapshot(version)


def _encode_lines(x: pa.Array, y: pa.Array) -> pa.Array:
    """Encode lists of coordinates as WKB. Like the stored macro, this does not cut at the antimeridian."""
    x, y = (arrow.remove_view_types(arrow.combine_chunks(column)) for column in (x, y))
    return encode_wkb(arrow.to_tracks(x, y, planar=True))


def _can_defer_filters(addresses: pa.Array, filters: pa.Array, plans: pa.Array) -> pa.Array:
    """Return whether a filter is pure, and means on a UDF's cursor what it means in the calling query.

    DuckDB calls this with constant arguments while it binds that query.
    """
    can_defer = False
    if (plan := summarize_plan(plans[0].as_py())) and plan.is_pure:
        collection = _find_collection(addresses[0].as_py())
        with collection.use_udf_cursor():
            can_defer = plan == read_filter_plan(collection.store, filters[0].as_py())
    return arrow.from_numpy(np.full(len(plans), can_defer))


def _encode_masks(addresses: pa.Array, versions: pa.Array, row_lists: pa.Array) -> pa.Array:
    """Encode the trips that each filter selects as a compressed bit mask, which is cheap to pass per row."""
    with _open_snapshot(addresses[0].as_py(), versions[0].as_py()) as snapshot:
        masks = (
            snapshot.make_slot_mask(rows.values)
            for rows in arrow.remove_view_types(arrow.combine_chunks(row_lists))
        )
        return arrow.make_binary_array([zlib.compress(np.packbits(mask).tobytes(), 1) for mask in masks])


def _decode_filter(encoded_mask: bytes, trip_count: int) -> str | Flags:
    """Decode the field `mask` of a call: a zero byte and a filter's text, or a value of `_encode_masks`."""
    if encoded_mask[0] == 0:
        return encoded_mask[1:].decode()
    bits = np.frombuffer(zlib.decompress(encoded_mask), np.uint8)
    return np.unpackbits(bits, count=trip_count).view(np.bool_)


@cache  # DuckDB needs a UDF to stay alive for the whole process
def _make_udf(name: str) -> Callable[..., pa.Array]:
    request_class = REQUESTS_BY_UDF[name]

    def execute_calls(calls: pa.Array, operands: pa.Array | None = None) -> pa.Array:
        """Under LATERAL the request can differ by row. Rows with the same request run as one batch."""
        fields = arrow.remove_view_types(arrow.combine_chunks(calls)).flatten()
        requests, masks, rows = (field.to_pylist() for field in fields)
        batches = defaultdict(list)
        for index, row in enumerate(rows):
            if row is not None:
                batches[requests[index], masks[index]].append(index)
        results = []
        for (request_json, mask), indices in batches.items():
            call, call_indices = json.loads(request_json), np.array(indices)
            with _open_snapshot(call["collection"], call["version"]) as snapshot:
                where = None if mask is None else _decode_filter(mask, len(snapshot))
                request = request_class(**_parse_arguments(call["arguments"]), where=where)
                if operands is None:
                    values = json.loads(f"[{','.join(rows[i] for i in indices)}]")
                    batch_indices, table = request.execute_batch(snapshot, values)
                else:
                    batch = arrow.remove_view_types(arrow.combine_chunks(operands))
                    if len(indices) < len(batch):
                        batch = batch.take(arrow.from_numpy(call_indices))
                    batch_indices, table = request.execute_operands(snapshot, batch)
            results.append((call_indices[batch_indices], table))
        return _nest_results(len(calls), results)

    # DuckDB compares the number of parameters with that of the argument types.
    return execute_calls if request_class.operand_type else lambda calls: execute_calls(calls)


def _parse_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a request's fields from a macro's arguments, in which NULL `options` means no options."""
    if not isinstance(arguments.get("options"), dict | None):
        raise InputError("options must be a struct, such as {eps: 5}.")
    return {name: value for name, value in arguments.items() if value is not None or name != "options"}


def _nest_results(call_count: int, results: list[tuple[Ints, pa.Table]]) -> pa.Array:
    """Build a list of structs per call. Each result is a table, after the call index of each of its rows."""
    if not results:
        return pa.nulls(call_count)
    call_indices = np.concatenate([indices for indices, _ in results])
    table = pa.concat_tables(table for _, table in results)
    if len(results) > 1:
        table = table.take(arrow.from_numpy(np.argsort(call_indices, kind="stable")))
    structs = pa.StructArray.from_arrays(list(map(arrow.combine_chunks, table.columns)), table.column_names)
    return arrow.make_list_array(compute_offsets(np.bincount(call_indices, minlength=call_count)), structs)

"""Builds the query for the fixes of one source table from its `ColumnMapping`, in one scan."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from contra_db.ingest.context import StagingContext
from contra_db.ingest.id_assignment import IdAssigner
from contra_db.ingest.inference import time_parser
from contra_db.ingest.inference.column_mapping import ColumnMapping
from contra_db.ingest.inference.crs import infer_is_planar
from contra_db.ingest.inference.fix_properties import VALUES_SUFFIX
from contra_db.ingest.inference.polylines import decode_polylines, infer_polyline_format
from contra_db.ingest.inference.profile import Inference, TableProfile
from contra_db.ingest.inference.sensor_names import ELEVATION
from contra_db.ingest.inference.time_parser import TimeEncoding, add_time_columns, infer_time_encoding
from contra_db.ingest.report import format_count, format_value
from contra_db.ingest.source_table import Column
from contra_db.ingest.vertex_values import VertexListBuilder, infer_number_type
from contra_db.storage import arrow
from contra_db.storage.statements import quote_identifier, quote_literal, render_statement
from contra_db.validation import PLANAR_LIMIT


@dataclass(frozen=True)
class FixQuery:
    """A query with a row for each fix of one table. Its ids and its CRS are not final yet."""

    mapping: ColumnMapping
    rows: str
    is_planar: bool
    attribute_names: tuple[str, ...]  # of the columns `k0`, `k1`, ...

    def build_final_sql(self, id_assigner: IdAssigner) -> str:
        """Return the columns of `StagedSource`. Ids depend on all tables, so build those first."""
        per_row = self.mapping.positions.is_trajectory_per_row
        names = map(quote_identifier, self.attribute_names)
        is_export = self.mapping.schema.is_export and not self.mapping.id.includes_file
        properties = [alias for alias in ("_pause", "_accuracy") if alias in self.mapping.fix_properties]
        columns = [*properties, *(f"k{index} AS {name}" for index, name in enumerate(names))]
        return render_statement(
            "ingest_staging.fixes",
            rows=self.rows,
            id=id_assigner.resolve_id_sql(self.mapping),
            planar=str(self.is_planar),
            planar_limit=f"{PLANAR_LIMIT:e}",
            is_complete=str(per_row or self.mapping.id.includes_file),
            exported_trip_id="CASE WHEN _id <> _object THEN _id END" if is_export else "NULL::VARCHAR",
            attributes="".join(f", {column}" for column in columns),
        )


@dataclass
class QueryBuilder:
    """Creates the intermediate tables of one source table, and records the results of inference."""

    context: StagingContext
    replaces_trips: bool
    id_assigner: IdAssigner
    profile: TableProfile
    mapping: ColumnMapping
    attributes: dict[str, str]  # stored name -> SQL over the source's rows
    _has_heights: bool = field(default=False, init=False)  # in the column `_z`

    def build_query(self) -> FixQuery:
        mapping, staged = self.mapping, self.context.staged
        self._record_inference(Inference(None, mapping.notes))
        if mapping.id.source > staged.id_source:
            staged.id_source, staged.id_collision_hint = mapping.id.source, mapping.id.collision_hint
        if not mapping.positions.is_polyline:
            for role, description in mapping.role_descriptions.items():
                self.context.record_role(role, description)
        if not mapping.positions.is_trajectory_per_row:
            rows = self._select_points()
        elif mapping.time_list:
            rows = self._unnest_timed_tracks(mapping.time_list)
        else:
            rows = self._unnest_regular_tracks()
        if "_is_invalid" in mapping.fix_properties:
            reason = "coalesce(_problem, CASE WHEN _is_invalid THEN 'marked invalid' END)"
            rows = f"SELECT * REPLACE ({reason} AS _problem) FROM ({rows})"
        rows = self._keep_heights(rows)
        inference = infer_is_planar(self.profile, mapping, rows, staged.files)
        return FixQuery(self.mapping, rows, self._record_inference(inference), tuple(self.attributes))

    def _keep_heights(self, rows: str) -> str:
        """Make `_z` an attribute. It yields its name to a column of the source that is kept under it."""
        staged, name, used_names = self.context.staged, ELEVATION, set(map(str.lower, self.attributes))
        if not self._has_heights or (self.mapping.schema.is_export and name in used_names):
            return rows
        while name in used_names:
            name = f"declared_{name}"
        if name != ELEVATION:
            self.context.add_note(f"Heights are kept as {name}, since the source has a column {ELEVATION}.")
        name = next((kept for kept in staged.kept if kept.lower() == name), name)  # SQL names ignore case
        if name not in staged.kept:
            staged.kept.append(name)
            staged.kept_by_default.add(name)
        self.attributes[name] = "_z"
        return f"SELECT *, _z AS k{len(self.attributes) - 1} FROM ({rows})"

    def _record_inference[T](self, inference: Inference[T]) -> T:
        for note in inference.notes:
            self.context.add_note(note)
        self.mapping = replace(self.mapping, settings=inference.settings or self.mapping.settings)
        return inference.value

    def _build_scan(self, time: Column | None, items: str) -> str:
        """Return the one scan of the source, with the common columns and the select items `items`."""
        mapping = self.mapping
        rows = mapping.positions.extend_query(add_time_columns(mapping.table.query, time, mapping))
        columns = [
            "_file",
            *["_row"] * mapping.table.has_row_numbers,
            f"{mapping.error_reason_sql} AS _problem",
        ]
        attributes = [f"{sql} AS k{index}" for index, sql in enumerate(self.attributes.values())]
        if mapping.schema.is_export and mapping.positions.is_trajectory_per_row:
            source_names = {column.sql: column.name for column in mapping.table.columns}
            for index, sql in enumerate(self.attributes.values()):
                list_name = source_names.get(sql, "") + VALUES_SUFFIX
                lists = (column for column in mapping.table.columns if column.name == list_name)
                attributes += [f"{column.sql} AS k{index}_values" for column in lists][:1]
        properties = [f"{sql} AS {alias}" for alias, sql in mapping.fix_properties.items()]
        columns += [items, mapping.id.select_sql, *attributes, *properties]
        return f"SELECT {', '.join(columns)} FROM ({rows})"

    def _select_points(self) -> str:
        """Return the fixes of a table with a fix per row."""
        mapping, table, time = self.mapping, self.mapping.table, self.mapping.time
        rows = self._build_scan(time, f"_x, _y, {mapping.order_sql} AS _order, {time_parser.SCANNED_COLUMNS}")
        is_costly = table.has_many_small_files or (time and time.is_text) or mapping.positions.intermediates
        if is_costly or not table.has_row_numbers:
            rows = self._add_row_numbers(self.context.create_table(rows))
        self.id_assigner.add_origins(mapping, rows)
        if mapping.positions.z:
            self._has_heights = self.profile.has_row(rows, "_z <> 0")
        rows = self._convert_exported_elevation(rows)
        encoding = self._infer_time_encoding(time, rows)
        rows = render_statement("ingest_staging.points", rows=rows, time=encoding.sql)
        return self._resolve_repeated_hour(rows, encoding)

    def _convert_exported_elevation(self, rows: str) -> str:
        """Restore the type of the heights in an export to text."""
        if not (
            self.mapping.schema.is_export and self.mapping.table.separator and ELEVATION in self.attributes
        ):
            return rows
        alias = f"k{list(self.attributes).index(ELEVATION)}"
        if not infer_number_type(self.context, ELEVATION, f"[{alias}]", f"({rows})"):
            return rows
        return f"SELECT * REPLACE (TRY_CAST({alias} AS DOUBLE) AS {alias}) FROM ({rows})"

    def _unnest_timed_tracks(self, time_list: Column) -> str:
        """Return the fixes of a table with a trajectory and a list of times per row."""
        tracks, lists = self._store_tracks(None, f"{time_list.sql} AS _times", "_times")
        if not self.mapping.schema.is_export:
            [(count,)] = self.context.run_statement("ingest_staging.count_unordered_tracks", tracks=tracks)
            if count:
                self.context.add_note(
                    f"{format_count(count, 'track has', 'tracks have')} one time only, or none on most "
                    "points. Such times order nothing, and were left out."
                )
                tracks = render_statement("ingest_staging.drop_unordered_times", tracks=tracks)
        time = time_list.get_element("_point_time")
        rows = render_statement("ingest_staging.timed_tracks", tracks=tracks, lists=lists)
        rows = f"SELECT * EXCLUDE (_point_time) FROM ({add_time_columns(rows, time, self.mapping)})"
        if time.is_text:  # parsing is too slow to repeat
            rows = f"FROM {self.context.create_table(rows)}"
        encoding = self._infer_time_encoding(time, rows)
        return self._resolve_repeated_hour(f"SELECT *, {encoding.sql} AS _t FROM ({rows})", encoding)

    def _unnest_regular_tracks(self) -> str:
        """Return the fixes of a table with a trajectory per row, and at most a start time."""
        time, interval = self.mapping.time, self.mapping.schema.seconds_per_fix or 0
        tracks, lists = self._store_tracks(time, time_parser.SCANNED_COLUMNS, "_timestamp, _raw_time")
        if time and interval:
            self.context.add_note(f"Each row starts at its {time.name}, with {interval} s from fix to fix.")
        start = self._infer_time_encoding(time, tracks).sql
        return render_statement(
            "ingest_staging.regular_tracks", tracks=tracks, start=start, step=str(interval), lists=lists
        )

    def _store_tracks(self, time: Column | None, time_items: str, time_aliases: str) -> tuple[str, str]:
        """Materialize the rows as `_points` and their times, each with a unique id.

        Returns a query, and the REPLACE clause that unnests its lists with a value per point.
        """
        table_name = self.context.create_table(self._build_scan(time, f"_points, {time_items}"))
        if self.mapping.positions.is_polyline:
            table_name = self._decode_polylines(table_name)
        self._number_repeated_ids(table_name, f"hash(_points, {time_aliases})")
        tracks = self._add_row_numbers(table_name)
        self.id_assigner.add_origins(self.mapping, tracks)
        lists = self._find_vertex_lists(table_name)
        items = ", ".join(f"unnest({sql}) AS {alias}" for alias, sql in lists.items())
        return render_statement("ingest_staging.tracks", tracks=tracks), items and f"REPLACE ({items})"

    def _find_vertex_lists(self, tracks: str) -> dict[str, str]:
        """Return SQL for each column of the table `tracks` that has a value per point, by alias."""
        lists = {alias: alias for alias in self.mapping.fix_properties if alias != "_z"}
        if self.mapping.positions.z or self.mapping.positions.is_polyline:
            heights = "match_vertices(_z, _points)"
            if not self.mapping.schema.is_export:  # other writers put 0 throughout for "no heights"
                heights = f"CASE WHEN list_min(_z) <> 0 OR list_max(_z) <> 0 THEN {heights} END"
            self._has_heights = self.profile.has_row(f"FROM {tracks}", f"list_count({heights}) > 0")
            lists |= {"_z": heights} if self._has_heights else {}
        builder = VertexListBuilder(self.context, tracks, self.mapping.schema.is_export)
        for index, name in enumerate(self.attributes):
            if values := builder.build_list(name, f"k{index}"):
                lists[f"k{index}"] = values
        return lists

    def _decode_polylines(self, table: str) -> str:
        """Return the name of a copy of the table in which `_points` is decoded."""
        format = self._record_inference(infer_polyline_format(self.profile, self.mapping, f"FROM {table}"))
        self.context.record_role(
            "geometry", f"{self.mapping.role_descriptions['geometry']} ({format.description})"
        )

        def decode_batch(texts: pa.ChunkedArray) -> pa.Array:
            points, offsets = decode_polylines(texts.to_pylist(), format)
            return arrow.make_list_array(format.dimensions * offsets, arrow.from_numpy(points.ravel()))

        function = self.context.generate_name()
        self.context.connection.create_function(
            function, decode_batch, ["VARCHAR"], "DOUBLE[]", type="arrow", null_handling="special"
        )  # type: ignore[call-overload]
        return self.context.store_statement(
            "ingest_geometry.decode_polylines",
            table=table,
            function=function,
            dimensions=str(format.dimensions),
        )

    def _add_row_numbers(self, table_name: str) -> str:
        """Return a query for the table with `_row`."""
        if self.mapping.table.has_row_numbers:
            return f"FROM {table_name}"
        ranges = self.context.store_statement("ingest_staging.file_ranges", table=table_name)
        if not self.mapping.schema.is_export:
            self.context.run_statement("ingest_staging.mark_totals_rows", table=table_name, ranges=ranges)
        first_rowids = dict(self.context.fetch_rows(f"SELECT _file, first_rowid FROM {ranges}"))
        offsets = str([first_rowids.get(index, 0) for index in range(max(first_rowids, default=0) + 1)])
        return render_statement("ingest_staging.add_row_numbers", table=table_name, offsets=offsets)

    def _number_repeated_ids(self, tracks: str, content_hash: str) -> None:
        """Append #2, #3 and so on to the ids that rows repeat, with as many "#" as keep all ids distinct."""
        context = self.context
        repeats = context.store_statement("ingest_staging.repeated_ids", tracks=tracks, hash=content_hash)
        [(count, example)] = context.fetch_rows(f"SELECT count(*), min(_id) FROM {repeats}")
        if not count:
            return
        tables, separator = {"tracks": tracks, "repeats": repeats}, "#"
        while context.run_statement("ingest_staging.suffix_collision", separator=separator, **tables):
            separator += "#"
        context.run_statement("ingest_staging.append_id_suffixes", separator=separator, **tables)
        context.add_note(
            f"{format_count(count, 'row repeats', 'rows repeat')} an id, such as {format_value(example)}; "
            f"each row stays a separate trajectory, with {separator}2, {separator}3 and so on after its id."
        )

    def _infer_time_encoding(self, time: Column | None, rows: str) -> TimeEncoding:
        encoding = time and self._record_inference(
            infer_time_encoding(self.profile, self.mapping, time, rows)
        )
        if not (time and encoding):
            return TimeEncoding("_timestamp")
        self.context.record_role("time", time.name + (encoding.description and f" ({encoding.description})"))
        return encoding

    def _resolve_repeated_hour(self, rows: str, encoding: TimeEncoding) -> str:
        """Correct `_t` in the hour that occurs twice when daylight saving time ends."""
        store_statement, timezone = self.context.store_statement, self.mapping.options.timezone
        if not (timezone and time_parser.is_named_zone(timezone)) or encoding.is_local_sql == "false":
            return rows
        fragments = {"timezone": quote_literal(timezone), "is_local": encoding.is_local_sql}
        fixes = store_statement("ingest_times.repeated_hour_fixes", rows=rows, **fragments)
        if not self.profile.has_row(f"FROM {fixes}"):
            return rows
        runs = store_statement("ingest_times.repeated_hour_runs", fixes=fixes, rows=rows)
        self._record_inference(
            time_parser.check_repeated_hour(self.profile, self.mapping, runs, self.replaces_trips)
        )
        return "FROM " + store_statement("ingest_times.shift_first_pass", rows=rows, runs=runs)

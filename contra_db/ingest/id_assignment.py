"""Assigns ids: each is the shortest that is unique in the collection.

The file alice/ride.csv has the id `ride` until bob/ride.csv is loaded, and trip 7 has the id `7` until a
second vehicle has a trip 7. Then both ids get a prefix, even the stored one, as if they had come in one load.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

from contra_db.errors import InputError
from contra_db.ingest.context import LoadContext, StagingContext
from contra_db.ingest.daily_files import find_daily_objects
from contra_db.ingest.file_discovery import split_name
from contra_db.ingest.inference.column_mapping import ColumnMapping
from contra_db.ingest.inference.known_schemas import normalize_name
from contra_db.ingest.readers.dataframes import MEMORY_LABEL
from contra_db.ingest.report import format_value
from contra_db.storage.connection import ArrowStream
from contra_db.storage.statements import quote_literal, render_statement


class IdAssigner:
    """Fills two tables for the writer: `origins`, and `renamed`, the stored ids that must get a prefix."""

    def __init__(self, context: StagingContext, collection: LoadContext) -> None:
        self._context, self._collection = context, collection
        self._is_prefixed: dict[str, bool] = {}  # by id column: whether its ids start with their owner
        self._has_column_origins = False
        context.connection.execute(render_statement("ingest_ids.create_origin_tables"))

    def assign_file_ids(self, names: list[str], table_count: int) -> None:
        """Create `get_file_id(_file)` and related macros. In-memory tables are numbered after the files."""
        context, replaces_trips = self._context, self._collection.replaces_trips
        paths = context.staged.paths = [os.path.realpath(name) for name in names]
        self._fetch_stored_origins(of_files=True)
        stored_ids = dict(context.run_statement("ingest_ids.stored_files"))
        stems = {split_name(name).stem for name in names}
        # A stored file that no longer exists may have moved, and one that is replaced releases its name.
        reserved = (path for path, id in stored_ids.items() if "/" in id or not replaces_trips)
        colliding = {path: path for path in reserved if split_name(path).stem in stems and _is_present(path)}
        ids = _choose_file_ids(colliding | dict(zip(paths, names, strict=True)), stored_ids)
        if changed := {path: id for path, id in ids.items() if stored_ids.get(path, id) != id}:
            parameters = {"paths": list(changed), "ids": list(changed.values())}
            context.connection.execute(render_statement("ingest_ids.rename_files"), parameters)
        table_ids = [f"table-{index + 1}" if table_count > 1 else "table" for index in range(table_count)]
        context.create_file_macro("get_file_id", [*map(ids.get, paths), *table_ids])
        context.create_file_macro("get_file_path", paths)
        context.create_file_macro("get_file_object", [_find_geolife_user(name) for name in names])
        stored_objects = dict(context.run_statement("daily_files.stored_objects"))
        present = {path: name for path, name in stored_objects.items() if _is_present(path)}
        context.create_file_macro("get_daily_object", find_daily_objects(paths, present))

    def add_origins(self, mapping: ColumnMapping, rows: str) -> None:
        """Record the ids of the query `rows`, which has `_file`, `_row`, `_id`, `_owner` and `_problem`."""
        id, per_row = mapping.id, mapping.positions.is_trajectory_per_row
        if not (id.includes_file or id.owner or per_row):
            return
        has_object, id_sql = (
            id.owner_is_object or id.includes_file,
            self._build_id_sql(mapping, is_prefixed=False),
        )
        daily_object = f"CASE WHEN {id_sql} = get_file_id(_file) THEN get_daily_object(_file) END"
        self._context.run_statement(
            "ingest_ids.add_origins",
            rows=rows,
            row="_row" if per_row else "1",
            id=id_sql,
            object=f"coalesce(_owner, get_file_object(_file), {daily_object})" if has_object else "NULL",
            prefixed_id="join_id_parts(_owner, _id)" if id.allows_owner_prefix else "NULL",
            id_column=quote_literal(normalize_name(id.columns[0].name)) if id.allows_owner_prefix else "NULL",
            includes_file=f"({id.includes_file} OR _id IS NULL)",
        )

    def resolve_id_sql(self, mapping: ColumnMapping) -> str:
        """Return SQL for a row's final id. Call this after `add_origins` for every table."""
        id, is_prefixed = mapping.id, self._resolve_owner_prefix(mapping)
        names = [column.name for column in (id.owner if is_prefixed else None, *id.columns) if column]
        if id.includes_file and mapping.table.label != MEMORY_LABEL:
            names.insert(0, "the file's name")
        default = "the row number" if mapping.positions.is_trajectory_per_row else "none (one trajectory)"
        self._context.record_role("id", " + ".join(names) or default)
        if id.owner and id.owner_is_object and id.columns != [id.owner]:
            self._context.record_role("object", id.owner.name)
        return self._build_id_sql(mapping, is_prefixed)

    def _resolve_owner_prefix(self, mapping: ColumnMapping) -> bool:
        """Return whether the ids start with their owner. If so, list the other stored ids in `renamed`."""
        id = mapping.id
        if len(id.columns) == 2 and id.columns[0] == id.owner:  # as with id="taxi,trip"
            self._fetch_stored_origins(of_files=False)
            self._run_for_column("prefix_stored_ids", normalize_name(id.columns[1].name))
        if not (id.owner and id.allows_owner_prefix):
            return False
        owner, name = id.owner.name, id.columns[0].name
        if (column := normalize_name(name)) not in self._is_prefixed:
            self._fetch_stored_origins(of_files=False)
            is_prefixed = bool(self._run_for_column("has_prefixed_ids", column))
            if not is_prefixed and (shared := self._run_for_column("shared_id", column)):
                conflict = f"The {name} {format_value(shared[0][0])} comes with more than one {owner}"
                if mapping.positions.is_trajectory_per_row:  # within one load, such rows become 7 and 7#2
                    raise InputError(
                        f"{conflict}; give `id={f'{owner},{name}'!r}` to keep them apart, "
                        f"or `id={name!r}` if they are one."
                    )
                self._context.add_note(f"{conflict}, so ids join the two; `id={name!r}` would merge them.")
                self._run_for_column("prefix_stored_ids", column)
                is_prefixed = True
            if is_prefixed:
                self._run_for_column("prefix_new_ids", column)
            self._is_prefixed[column] = is_prefixed
        return self._is_prefixed[column]

    def _build_id_sql(self, mapping: ColumnMapping, is_prefixed: bool) -> str:
        sql = "coalesce(join_id_parts(_owner, _id), _id)" if is_prefixed else "_id"
        if mapping.id.includes_file:
            sql = "get_file_id(_file) || '/' || _id" if mapping.id.columns else "NULL"
        if self._collection.splits_trips and mapping.schema.is_export:
            sql = f"strip_trip_suffix({sql}, _owner)"
        if mapping.positions.is_trajectory_per_row:
            return f"coalesce({sql}, get_file_id(_file) || CASE WHEN _row > 1 THEN '#' || _row ELSE '' END)"
        return sql if mapping.id.columns else "get_file_id(_file)"

    def _run_for_column(self, name: str, column: str) -> list[tuple[str]]:
        query = render_statement(f"ingest_ids.{name}")
        return self._context.connection.execute(query, {"column": column}).fetchall()

    def _fetch_stored_origins(self, of_files: bool) -> None:
        """Copy the stored origins of files or of columns. The latter can be many, hence on demand."""
        if self._collection.fetch_origins and (of_files or not self._has_column_origins):
            self._has_column_origins = not of_files
            self._context.connection.register(
                "fetched", ArrowStream(self._collection.fetch_origins(of_files))
            )
            self._context.fetch_rows("INSERT INTO stored_origins FROM fetched")


def _choose_file_ids(names: dict[str, str], stored_ids: dict[str, str]) -> dict[str, str]:
    """Map each path to its stem, with enough directories to be unique. A stored id never gets shorter."""
    candidates = {path: _generate_id_candidates(name) for path, name in names.items()}
    attempts = {path: [next(iterator)] for path, iterator in candidates.items()}
    while True:
        paths_by_id = defaultdict(list)
        for path, ids in attempts.items():
            paths_by_id[ids[-1]].append(path)
        colliding = [path for paths in paths_by_id.values() if len(paths) > 1 for path in paths]
        if not (next_ids := {path: id for path in colliding if (id := next(candidates[path], None))}):
            break
        for path, id in next_ids.items():
            attempts[path].append(id)
    return {
        path: ids[-1] if stored_ids.get(path, ids[0]) in ids else stored_ids[path]
        for path, ids in attempts.items()
    }


def _generate_id_candidates(name: str) -> Iterator[str]:
    """Yield the ids that a file can have, from the shortest to the longest."""
    name = unicodedata.normalize("NFC", name)  # macOS stores names decomposed
    stem = split_name(name).stem
    yield f"{user}/{stem}" if (user := _find_geolife_user(name)) else stem
    directories = PurePath(os.path.abspath(name)).parent.parts[1:]  # noqa: PTH100 (Path.absolute keeps "..")
    for base_name in (stem, PurePath(name).name):
        for depth in range(base_name == stem, len(directories) + 1):
            yield "/".join([*directories[len(directories) - depth :], base_name])


def _find_geolife_user(name: str) -> str | None:
    """GeoLife stores a user's tracks in USER/Trajectory, named by their start time, which users can share."""
    if split_name(name).suffix != ".plt":
        return None
    directory = Path(name).absolute().parent
    return directory.parent.name if directory.name.lower() == "trajectory" else None


def _is_present(path: str) -> bool:
    """Whether the file exists, or the archive that contains it."""
    return any(map(os.path.isfile, (Path(path), *Path(path).parents)))

"""Selects the columns that form the id, and the column that identifies the moving object.

The choice depends only on the header and on stored facts of the form "some file shows this property". More
files can only add facts, in any order. So a load either makes the choice that one load of all the files would
make, or detects that the earlier choice was wrong and raises.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from contra_db.errors import InputError
from contra_db.ingest.context import IdSource
from contra_db.ingest.inference.column_resolver import ColumnResolver
from contra_db.ingest.inference.known_schemas import normalize_name, parse_names, split_words
from contra_db.ingest.inference.position_mapping import PositionMapping
from contra_db.ingest.inference.profile import Inference
from contra_db.ingest.report import format_names
from contra_db.ingest.source_table import Column
from contra_db.storage.statements import render_statement

TRIP_NAMES = parse_names("""
    traj_id trajectory_id trip_id track_id shape_id flight_id journey_id voyage_id ride_id activity_id
    trace_id tripleg_id path_id run_id tid traj trajectory trip track_fid sid storm_id""")
_OBJECT_NAMES = parse_names("""
    object_id mmsi icao24 icao hex hex_ident individual_local_identifier individual_id animal_id
    tag_local_identifier vehicle_id veh_id vehicle_ref taxi_id cab_id bus_id car_id truck_id vessel_id ship_id
    ssvid device_id tracker_id imei agent_id ped_id pedestrian_id person_id player_id user_id uid driver_id
    unit_id tag_id vehicle taxi vessel ship animal individual device user object agent particle callsign imo
    vessel_name track_name fahrzeug bike_id bicycle_id scooter_id aircraft_id drone_id boat_id train_id
    bird_id participant_id athlete_id vin plate license_plate licence_plate number_plate tail_number
    bus bird""")
# These can be ids, but may denote a category or change during a trip, so they do not own trips.
_LABEL_NAMES = parse_names("animal device object agent particle callsign imo vessel_name track_name")
OWNER_NAMES = [name for name in _OBJECT_NAMES if name not in _LABEL_NAMES]
_NON_OBJECT_WORDS = parse_names("""
    lane link road edge way node cell stop station zone region type class category status mode event
    point fix row record message satellite frame route line lap segment date day month year hour
    speed altitude elevation heading""")

_SAMPLE_ROWS = 200_000  # more than a snapshot of every ship on Earth
# The row limits to try in turn for each fact; None is no limit. The keys are stored, and must not change.
_ROW_LIMITS: dict[str, list[int | None]] = {"filled": [None]}
_ROW_LIMITS |= {"repeats": [1000, _SAMPLE_ROWS], "varies": [1000, _SAMPLE_ROWS]}
_ROW_LIMITS |= {"is_label": [_SAMPLE_ROWS], "numbers_rows": [_SAMPLE_ROWS]}
_MAX_ID_CANDIDATES = 8
_PANDAS_VALUE = re.compile(r"-?\d+\.0|True|False")
_SINGLE_TRACK_ROWS, _SINGLE_TRACK_COLUMNS = 5000, 20  # how much `check_single_track` examines


@dataclass(frozen=True)
class IdMapping:
    """A row's id is its file's name if `includes_file`, then its values in `columns`, joined by "/"."""

    columns: list[Column]
    includes_file: bool
    owner: Column | None  # what the id belongs to: a vehicle or person, or the study of a Movebank animal
    owner_is_object: bool  # the owner is the moving object, and so provides `object_id`
    allows_owner_prefix: bool  # the owner is prefixed to the ids as soon as one id occurs with two owners
    select_sql: str  # the select items `_id`, which excludes the file's name, and `_owner`
    source: IdSource
    collision_hint: str  # what to do if an id turns out to cover several objects


class _FactChecker:
    """Evaluates the facts of `sql/ingest_ids.sql`. `facts` collects those shown now or by earlier loads."""

    def __init__(self, resolver: ColumnResolver, time: Column | None) -> None:
        self.resolver, self.time = resolver, time
        self.facts = list(resolver.settings.facts)

    def has_fact(self, fact: str, column: Column, owner: Column | None = None) -> bool:
        if (name := f"{fact} {column.name.lower()}") in self.facts:
            return True
        profile, value = self.resolver.profile, self.resolver.build_text_sql(column)
        time_sql, owner_sql = (other.sql if other else "NULL" for other in (self.time, owner))
        for limit in _ROW_LIMITS[fact]:
            rows = profile.select_head(limit) if limit else profile.table.query
            values = render_statement(
                "ingest_ids.candidate_values", rows=rows, value=value, time=time_sql, owner=owner_sql
            )
            if profile.run_query(f"ingest_ids.{fact}", values=values):
                self.facts.append(name)
                return True
        return False

    def build_id_sql(self, column: Column) -> str:
        """Return SQL for `column` as text, in the notation of the first source that had this header.

        The typed values 7.0 and true give the ids 7 and true, but pandas writes them to CSV as 7.0 and True.
        """
        sql, notation = self.resolver.build_text_sql(column), "typed"
        if not (column.is_number or column.type.id == "boolean"):
            texts = self.resolver.profile.sample_column(column) if column.is_text else []
            if self.resolver.schema.is_export or not (texts and all(map(_PANDAS_VALUE.fullmatch, texts))):
                return sql
            notation = "pandas"
        other, name = "typed" if notation == "pandas" else "pandas", column.name.lower()
        if f"{other}_notation {name}" in self.facts:
            return f"to_{other}_notation({sql})"
        if (fact := f"{notation}_notation {name}") not in self.facts:
            self.facts.append(fact)
        return sql

    def find_filled(self, names: list[str]) -> list[Column]:
        """Return at most one column: the first that has one of `names` and is not empty."""
        known = self.resolver.find_known(names)
        scalars = (column for column in known if not column.is_nested or column.type.id == "blob")
        return next(([column] for column in scalars if self.has_fact("filled", column)), [])


def infer_id(resolver: ColumnResolver, time: Column | None, per_row: bool) -> Inference[IdMapping]:
    """`per_row` means that each row is a trajectory."""
    track, option, settings = resolver.table.declared.get("track"), resolver.options.id, resolver.settings
    resolver = resolver.assign_columns([track])
    checker, notes = _FactChecker(resolver, time), list[str]()
    includes_file = False
    if option:
        columns, includes_file = _parse_id_option(resolver, option)
    elif settings.from_format_1:
        unassigned = resolver.list_unassigned()
        columns = [
            column for name in settings.id or [] for column in unassigned if column.name.lower() == name
        ]
    else:
        columns = _infer_id_columns(checker, per_row, notes.append)
    if option or not settings.from_format_1:
        names = [column.name.lower() for column in columns]
        notes += _check_id_change(resolver, names)
        settings = replace(settings, id=names)

    normalized = [normalize_name(column.name) for column in columns]
    is_object = len(columns) == 1 and normalized[0] in OWNER_NAMES and not includes_file
    if not is_object:
        owners = checker.find_filled(OWNER_NAMES)
    else:  # rows that repeat an id become A, A#2 and so on, and all belong to A
        owners = columns if per_row else resolver.find_known(parse_names(resolver.schema.id_scope))
    owner = next(iter(owners), None)
    has_known_name = bool(columns) and normalized[-1] in (*TRIP_NAMES, "id", *_OBJECT_NAMES)
    source = (
        IdSource.EXPLICIT
        if option or per_row
        else IdSource.KNOWN_NAME
        if has_known_name
        else IdSource.INFERRED
    )
    id_columns = [track] if track and not (option or columns) else columns
    mapping = IdMapping(
        id_columns,
        includes_file=includes_file or not columns,
        owner=owner,
        owner_is_object=bool(owners) and (per_row or not is_object),
        allows_owner_prefix=bool(owners) and len(columns) == 1 and owners != columns and not option,
        select_sql=_build_select_sql(checker, id_columns, owner),
        source=source,
        collision_hint=_describe_id_options(resolver, columns),
    )
    return Inference(mapping, tuple(notes), replace(settings, facts=checker.facts))


def check_single_track(
    resolver: ColumnResolver, positions: PositionMapping, time: Column | None, order_sql: str
) -> None:
    """Before each file is taken as one trajectory, raise if some column divides it into several."""
    unassigned, profile = resolver.list_unassigned(), resolver.profile
    columns = [column for column in unassigned if set(split_words(column.name)).isdisjoint(_NON_OBJECT_WORDS)]
    if columns := columns[:_SINGLE_TRACK_COLUMNS]:
        indices = profile.run_query(
            "ingest_ids.partitioning_columns",
            fixes=positions.extend_query(profile.select_head(_SINGLE_TRACK_ROWS)),
            row_limit=str(_SINGLE_TRACK_ROWS),
            values=", ".join(f"{column.sql}::VARCHAR" for column in columns),
            time=time.sql if time else "NULL",
            order=order_sql,
            starts_table=str(columns[0] == resolver.table.columns[0]),
        )
        if indices:
            raise _make_ambiguity_error(resolver, [columns[index] for (index,) in indices])


def _parse_id_option(resolver: ColumnResolver, option: str) -> tuple[list[Column], bool]:
    """Return the columns that the option `id` names, and whether it also names the file."""
    header = resolver.header
    entries = header.split_names(option)
    names = [entry for entry in entries if entry.strip() != "file" or header.find_column("file") is not None]
    columns = resolver.get_columns(header.require_column(name, "id") for name in names)
    return columns, len(names) < len(entries)


def _check_id_change(resolver: ColumnResolver, names: list[str]) -> list[str]:
    """If earlier loads used other id columns, return a note for an explicit id, and raise otherwise."""
    stored = resolver.settings.id
    if stored is None or stored == names:
        return []
    previous, current = (",".join(choice) or "file" for choice in (stored, names))
    if not resolver.options.id:
        raise InputError(
            f"{resolver.table.label} has its ids in {current}, but earlier files with these columns were "
            f"read with `id={previous!r}`; give that to continue, or load them all into a new database with "
            f"`id={current!r}`."
        )
    note = (
        f"Earlier files with these columns were read with `id={previous!r}`. "
        "Their trips keep those ids, even if this load repeats their rows."
    )
    return [] if stored == names[1:] else [note]  # prefixing an owner renames the stored trips


def _infer_id_columns(checker: _FactChecker, per_row: bool, add_note: Callable[[str], None]) -> list[Column]:
    """Prefer a trip's id, then an object's. A column with any other name could also be a row number."""
    if trips := checker.find_filled(TRIP_NAMES):
        return trips
    generic, objects = checker.find_filled(["id"]), checker.find_filled(_OBJECT_NAMES)
    if per_row:
        return generic or objects

    def filter_columns(fact: str, columns: list[Column]) -> list[Column]:
        return [column for column in columns if checker.has_fact(fact, column, next(iter(objects), None))]

    if filter_columns("repeats", generic):
        return generic
    if not filter_columns("varies", generic) and filter_columns("is_label", generic):
        return generic
    if objects:
        return objects
    resolver = checker.resolver
    suffixed = [column for column in resolver.list_unassigned() if _has_id_suffix(column.name)]
    suffixed = filter_columns("filled", suffixed[:_MAX_ID_CANDIDATES])
    names = [column for column in resolver.find_known(["name"]) if column.is_text]
    if matches := filter_columns("repeats", suffixed) or filter_columns("repeats", names):
        matches = filter_columns("varies", matches) or matches[:1]
    else:  # no value repeats: either a snapshot of many objects, or one track with numbered rows
        row_numbers = filter_columns("numbers_rows", generic + suffixed)
        matches = [column for column in generic + suffixed if column not in row_numbers]
        for column in row_numbers:
            add_note(f"The column {column.name} differs in every row, so it was not taken as the id.")
    if len(matches) > 1:
        raise _make_ambiguity_error(resolver, matches)
    return matches


def _has_id_suffix(name: str) -> bool:
    """True for glider_id, and false for lane_id, which identifies no moving object."""
    *words, suffix = split_words(name) or [""]
    return suffix in ("id", "identifier") and bool(words) and words[-1] not in _NON_OBJECT_WORDS


def _build_select_sql(checker: _FactChecker, columns: list[Column], owner: Column | None) -> str:
    is_format_1 = checker.resolver.settings.from_format_1
    *prefixes, id = [checker.build_id_sql(column) for column in columns] or ["NULL::VARCHAR"]
    for prefix in reversed(prefixes):  # format 1 did not escape slashes, and its stored ids must still match
        id = f"{prefix} || '/' || {id}" if is_format_1 else f"join_id_parts({prefix}, {id})"
    return f"{id} AS _id, {checker.build_id_sql(owner) if owner else 'NULL::VARCHAR'} AS _owner"


def _describe_id_options(resolver: ColumnResolver, columns: list[Column]) -> str:
    current = ",".join(column.name for column in columns)
    hint = "name the columns that tell them apart with `id`"
    if others := [column.name for column in resolver.list_unassigned() if column not in columns]:
        hint += f" (the others are {format_names(others, 12)})"
    if current:
        hint += f", give `id={'file,' + current!r}` if each file has ids of its own"
    return f"{hint}, or give `id={current or 'file'!r}` to load them as they are"


def _make_ambiguity_error(resolver: ColumnResolver, columns: list[Column]) -> InputError:
    return InputError(
        f"{resolver.table.label} could have its ids in {format_names([column.name for column in columns])}; "
        "choose with `id`, or give `id='file'` if each source is one trajectory."
    )

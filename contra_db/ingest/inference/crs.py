"""Infers whether a table's coordinates are planar or geographic, and checks the values against that."""

from typing import NamedTuple

from contra_db.errors import InputError
from contra_db.ingest.inference.column_mapping import ColumnMapping
from contra_db.ingest.inference.known_schemas import normalize_name, parse_names
from contra_db.ingest.inference.profile import NEARLY_ALL, Inference, TableProfile
from contra_db.storage.statements import render_statement

# The names that GIS tools give to the first coordinate in any CRS, including geographic ones.
_GENERIC_X_NAMES = parse_names("x xs point_x x_coord coord_x x_coordinate")
_MAX_NORTHING = 2.1e7  # no projection in metres extends further from the equator


class _DegreeEvidence(NamedTuple):
    """How much a table's first positions resemble degrees."""

    invalid_fraction: float  # if read as degrees
    is_likely: bool  # most are valid, and the steps are those of a track in degrees
    is_possible: bool  # all are valid, and some are not integers
    is_certain: bool  # in either axis order: many decimals, far from the origin, steps too small for metres


def infer_is_planar(
    profile: TableProfile, mapping: ColumnMapping, rows: str, file_names: list[str]
) -> Inference[bool]:
    """Return whether `_x` and `_y` of the query `rows` are planar. Raises if their values contradict that."""
    positions, sample = mapping.positions, render_statement("ingest_geometry.first_fixes", rows=rows)
    result = Inference(False)
    if positions.is_planar is not False:
        degrees = _DegreeEvidence(*profile.run_query("ingest_geometry.degree_evidence", rows=sample)[0])
        if not positions.is_planar:
            result = _infer_from_values(profile, mapping, sample, degrees)
        elif not mapping.schema.may_hold_degrees or "x" in mapping.settings.options:
            return Inference(True, _check_planar(mapping, degrees))
        else:
            result = _infer_for_fix_table(mapping, degrees)
    if not (
        result.value or mapping.table.has_fixed_schema or positions.crs
    ):  # a CRS other than WGS 84 may be in grads
        _check_geographic(profile, mapping, sample if positions.points else rows, file_names)
    return result


def _find_swapped_files(profile: TableProfile, rows: str) -> list[tuple[int, float]]:
    """Return the index of the first file whose axes seem swapped, if any, with an example latitude."""
    return profile.run_query("ingest_geometry.swapped_file", rows=rows, min_fraction=str(NEARLY_ALL))


def _infer_from_values(
    profile: TableProfile, mapping: ColumnMapping, rows: str, degrees: _DegreeEvidence
) -> Inference[bool]:
    """Decide for a geometry column that declares no CRS."""
    presumes_degrees, name = mapping.positions.presumes_degrees, mapping.positions.column_names[0]
    if (planar := mapping.options.planar) is not None:
        # The option also comes from a planar collection, which must not make GeoJSON's degrees planar.
        # Projected coordinates are never as small as degrees either.
        is_too_small = mapping.collection_crs and degrees.is_possible
        return Inference(planar and not (is_too_small or (presumes_degrees and degrees.is_likely)))
    has_invalid_degrees = degrees.invalid_fraction >= 0.02 and not degrees.is_likely
    planar = has_invalid_degrees and not _find_swapped_files(profile, rows)
    meaning = "planar" if planar else "longitude and latitude"
    note = f"{name} names no coordinate system and was read as {meaning}; if not, give `planar={not planar}`."
    return Inference(planar, (note,) if planar or not presumes_degrees else ())


def _infer_for_fix_table(mapping: ColumnMapping, degrees: _DegreeEvidence) -> Inference[bool]:
    """Decide for x and y of a table of fixes, which loses its CRS in a CSV file or a pandas frame."""
    if mapping.positions.has_declared_crs:
        return Inference(True)
    has_degrees = degrees.is_likely or degrees.is_certain
    if (planar := mapping.options.planar) is not None:
        return Inference(planar and not (mapping.collection_crs and has_degrees))
    meaning = "longitude and latitude" if has_degrees else "planar"
    note = (
        f"x and y name no coordinate system and were read as {meaning}; if not, give `planar={has_degrees}`."
    )
    return Inference(not has_degrees, (note,) if has_degrees or degrees.is_possible else ())


def _check_planar(mapping: ColumnMapping, degrees: _DegreeEvidence) -> tuple[str, ...]:
    """Raise if planar coordinates are certainly degrees. Return a note if they may be."""
    names, label = mapping.positions.column_names, mapping.table.label
    # The option `planar` confirms them, and so does a planar collection without a CRS.
    is_wrong = degrees.is_certain and not (mapping.options.planar and not mapping.collection_crs)
    if mapping.positions.crs and is_wrong:
        raise InputError(
            f"{label} declares a projection, but seems to hold degrees; "
            "correct its coordinate system, or give `planar=True` if it is right."
        )
    if mapping.positions.crs or len(names) != 2 or mapping.options.x:
        return ()
    x, y = names
    if is_wrong and normalize_name(x) in _GENERIC_X_NAMES:
        raise InputError(
            f"{label} seems to hold degrees in {x} and {y}; "
            f"give `lon={x!r}, lat={y!r}` if it does, or `planar=True` if it does not."
        )
    note = f"{x} and {y} were read as planar but look like degrees; if so, give `lon={x!r}, lat={y!r}`."
    return (note,) if degrees.is_likely or degrees.is_possible or degrees.is_certain else ()


def _check_geographic(profile: TableProfile, mapping: ColumnMapping, rows: str, files: list[str]) -> None:
    """Raise if nearly all latitudes are out of range."""
    if not profile.has_row(rows, "_y > 90 OR _y < -90"):  # Parquet answers this from its statistics
        return
    names, label = mapping.positions.column_names[:2], mapping.table.label
    x, y, has_axes = names[0], names[-1], len(names) == 2
    for file_index, latitude in _find_swapped_files(profile, rows):
        hint = f"with `lon={y!r}, lat={x!r}`" if has_axes else f"in {x}, or give `planar=True`"
        raise InputError(
            f"{files[file_index]} has latitudes such as {latitude:g}, "
            f"so longitude and latitude seem to be swapped; swap them {hint}."
        )
    [statistics] = profile.run_query("ingest_geometry.latitude_statistics", rows=rows)
    fraction, example, is_integer, is_nmea = statistics
    if not fraction or fraction < NEARLY_ALL:
        return
    if not has_axes:
        hint = "if they are planar, correct its coordinate system"
    elif is_nmea:
        hint = "they seem to be NMEA's degrees and minutes, which need N or S and E or W beside them"
    elif is_integer and example > _MAX_NORTHING:
        hint = "they seem to be semicircles, or degrees times 10^6 or 10^7, so convert them to degrees"
    else:
        hint = f"if they are planar, give `x={x!r}, y={y!r}`"
    raise InputError(f"{label} has latitudes such as {example:.10g}, which are not degrees; {hint}.")

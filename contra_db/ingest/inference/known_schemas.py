"""Known names of position columns and validity flags, and known headers.

To support another source, add an entry to `KNOWN_SCHEMAS`. Names are compared after `normalize_name`, and
each list is in decreasing order of priority. The names of ids and times are in `id_columns.py` and
`time_columns.py`.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from contra_db.ingest.context import ReadOptions


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Remove case, punctuation and a bracketed unit: "# Latitude (deg)" becomes "latitude"."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\w)\s*[(\[][^()\[\]]{,20}[)\]]\s*$", "", name).lower())


def split_words(name: str) -> list[str]:
    """Split at punctuation and camel case: "gpsLat_deg" gives gps, lat and deg."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def parse_names(text: str) -> list[str]:
    """Return the normalized names of a whitespace-separated list."""
    return [normalize_name(name) for name in text.split()]


LONGITUDES = parse_names("""
    longitude lon lng long location_long shape_pt_lon decimal_longitude longitudes lons lngs
    längengrad laengengrad longitud longitudine""")
LATITUDES = parse_names("""
    latitude lat location_lat shape_pt_lat decimal_latitude latitudes lats
    breitengrad latitud latitudine""")
LONGITUDE_WORDS = {"longitude", "lon", "lng", "long"}
LATITUDE_WORDS = {"latitude", "lat"}
PLANAR_PAIRS = [
    parse_names(pair)
    for pair in (
        *("x y", "xs ys", "easting northing", "utm_easting utm_northing", "utm_x utm_y", "pos_x pos_y"),
        *("x_pos y_pos", "position_x position_y", "x_center y_center", "center_x center_y", "x_m y_m"),
        *("local_x local_y", "global_x global_y", "x_coord y_coord", "coord_x coord_y", "point_x point_y"),
        *("x_coordinate y_coordinate", "vehicle_x vehicle_y"),
    )
]

LATITUDE_FIRST = parse_names("lat_lon lat_lng lat_long latitude_longitude lat_lngs")
LONGITUDE_FIRST = parse_names("lon_lat lng_lat long_lat longitude_latitude xy")
UNAMBIGUOUS_GEOMETRIES = parse_names("""
    geometry geom the_geom wkb_geometry polyline wkt wkb geom_wkt geojson linestring
    encoded_polyline polyline6 map_polyline map_summary_polyline summary_polyline overview_polyline_points""")
GEOMETRIES = [
    *UNAMBIGUOUS_GEOMETRIES,
    *LATITUDE_FIRST,
    *LONGITUDE_FIRST,
    *parse_names("position coordinates coords points point location path line shape trajectory track route"),
]

EAST_OR_WEST = parse_names("e_w ew_indicator lon_dir lon_hem lon_hemisphere longitude_ref gps_longitude_ref")
NORTH_OR_SOUTH = parse_names("n_s ns_indicator lat_dir lat_hem lat_hemisphere latitude_ref gps_latitude_ref")
SEMICIRCLES_PER_DEGREE = 2**31 / 180  # the angular unit of Garmin devices

POSITION_OPTIONS = ("lon", "lat", "x", "y", "geometry")


def get_axis_index(name: str) -> int | None:
    """Return 0 if a column name denotes longitude or x, and 1 if it denotes latitude or y."""
    for axis, (names, words) in enumerate([(LONGITUDES, LONGITUDE_WORDS), (LATITUDES, LATITUDE_WORDS)]):
        is_listed = normalize_name(name) in (*names, *(pair[axis] for pair in PLANAR_PAIRS))
        if is_listed or words.intersection(split_words(name)):
            return axis
    return None


class ValidityFlag(NamedTuple):
    """Column names, and the lower-case values with which such a column marks a fix as invalid."""

    names: str
    invalid_values: tuple[str, ...]
    reason: str = "marked invalid"


_FALSE, _TRUE = ("false", "f", "no", "n", "0", "0.0"), ("true", "t", "yes", "y", "1", "1.0")
_NO_FIX = ("no fix", "no_fix", "nofix", "invalid", "void")
# A name such as "outlier" is not listed: in labelled data sets it marks unusual trips, not wrong fixes.
VALIDITY_FLAGS = (
    ValidityFlag("valid is_valid validity gps_valid fix_valid valid_fix position_valid", _FALSE + _NO_FIX),
    ValidityFlag("invalid is_invalid", _TRUE),
    ValidityFlag("fix_quality gps_fix_quality gps_qual", ("0", "0.0", *_NO_FIX)),  # NMEA GGA
    ValidityFlag("gps_status fix_status rmc_status", ("v", *_NO_FIX)),  # NMEA RMC
    ValidityFlag("fix gps_fix fix_type", ("none", *_NO_FIX)),  # GPX
    ValidityFlag("argos_lc location_class", ("z",)),  # Argos
)
# Applies only beside NMEA's hemisphere columns. Elsewhere a status of V may mean "vacant".
NMEA_STATUS_FLAG = ValidityFlag("status validity", ("v",))
_MOVEBANK_OUTLIER_FLAG = ValidityFlag(
    "manually-marked-outlier algorithm-marked-outlier import-marked-outlier", _TRUE
)


@dataclass(frozen=True)
class KnownSchema:
    """The conventions of a known source that its column names do not express."""

    header: str = ""  # the columns that identify it
    default_options: dict[str, str] = field(default_factory=dict)
    day_first: bool | None = None
    seconds_per_fix: int | None = None  # if set, a row's time is that of its first fix
    is_in_degrees: bool = False  # applies to a geometry column that declares no CRS
    may_hold_degrees: bool = False  # x and y are in the CRS of the collection that they came from
    id_scope: str = ""  # ids are unique only within each value of this column
    missing_longitude: float | None = None  # the sentinel for "not available"
    units_per_degree: float = 1  # applies if the values are too large for degrees
    accuracy_name: str = ""  # a column with the position's error in metres, beside the known names
    validity_flags: tuple[ValidityFlag, ...] = ()
    is_export: bool = (
        False  # written by contra-db: `header` is an exact prefix, and whitespace is significant
    )
    # Has positions but no movement, and is found in directories beside the track files.
    is_side_table: bool = False

    def matches_header(self, names: tuple[str, ...]) -> bool:
        if self.is_export:
            return names[: len(prefix := self.header.split())] == tuple(prefix)
        return set(map(normalize_name, names)).issuperset(parse_names(self.header))

    def apply_defaults(self, options: ReadOptions, declared_roles: Collection[str] = ()) -> ReadOptions:
        """Add `default_options` for the roles that neither `options` nor the file format assigns."""
        assigned = {*declared_roles, *(name for name, value in vars(options).items() if value)}
        if not assigned.isdisjoint(POSITION_OPTIONS):
            assigned.update(POSITION_OPTIONS)
        defaults: dict[str, Any] = {
            name: value for name, value in self.default_options.items() if name not in assigned
        }
        return replace(options, **defaults)


_EXPORT = {"id": "traj_id", "time": "time", "order": "seq"}
_LON_LAT, _XY = {"lon": "lon", "lat": "lat"}, {"x": "x", "y": "y"}
KNOWN_SCHEMAS = {  # the first match applies
    "Geographic export": KnownSchema(
        "traj_id object_id seq time lon lat", _EXPORT | _LON_LAT, is_export=True
    ),
    "Planar export": KnownSchema("traj_id object_id seq time x y", _EXPORT | _XY, is_export=True),
    "Table of fixes": KnownSchema(
        "traj_id object_id t x y", {"id": "traj_id", "time": "t"} | _XY, is_export=True, may_hold_degrees=True
    ),
    "Export of lines": KnownSchema("traj_id object_id times", {"id": "traj_id"}, is_export=True),
    "Porto taxis": KnownSchema("TIMESTAMP POLYLINE", seconds_per_fix=15, is_in_degrees=True),
    "Danish AIS": KnownSchema("Timestamp Type_of_mobile MMSI", day_first=True, missing_longitude=181),
    "AIS": KnownSchema("MMSI", missing_longitude=181),
    # OpenSky repeats an aircraft's last position in rows with increasing times.
    "OpenSky history": KnownSchema("icao24 lastposupdate", {"time": "lastposupdate"}),
    "OpenSky live": KnownSchema("icao24 time_position", {"time": "time_position"}),
    "Movebank": KnownSchema(
        "visible location-long",
        id_scope="study-name",
        validity_flags=(ValidityFlag("visible", ("false",), "marked not visible"),),
    ),
    "Movebank without visible": KnownSchema(
        "location-long location-lat", id_scope="study-name", validity_flags=(_MOVEBANK_OUTLIER_FLAG,)
    ),
    "Movebank reference data": KnownSchema("deploy-on-latitude deploy-on-longitude", is_side_table=True),
    "Google location history": KnownSchema(
        "latitudeE7 longitudeE7", {"lon": "longitudeE7", "lat": "latitudeE7"}, units_per_degree=1e7
    ),
    "FIT records": KnownSchema("position_lat position_long", units_per_degree=SEMICIRCLES_PER_DEGREE),
    "FIT records by message": KnownSchema(
        "record.position_lat record.position_long", units_per_degree=SEMICIRCLES_PER_DEGREE
    ),
    # OwnTracks' `tid` is a two-letter label, which different devices can share.
    "OwnTracks Recorder": KnownSchema(
        "tst lat lon username device", {"time": "tst", "id": "username,device"}, accuracy_name="acc"
    ),
    "OwnTracks with topics": KnownSchema(
        "tst lat lon topic", {"time": "tst", "id": "topic"}, accuracy_name="acc"
    ),
    "OwnTracks": KnownSchema("tst lat lon", {"time": "tst"}, accuracy_name="acc"),
    "OGC Moving Features": KnownSchema("datetimes geometry", {"time": "datetimes"}),
    "Flightradar24": KnownSchema("Timestamp UTC Callsign Position", {"id": "file"}),  # call signs recur daily
    "GTFS stops": KnownSchema("stop_id stop_lat stop_lon", is_side_table=True),
}

GEOLIFE_COLUMNS = ("lat", "lon", "flag", "altitude", "days", "date", "time")
GEOLIFE_PREAMBLE = 6  # lines


@lru_cache(maxsize=256)
def find_schema(names: tuple[str, ...]) -> KnownSchema:
    """Return the first known schema that matches the column names, or else one without conventions."""
    return next((schema for schema in KNOWN_SCHEMAS.values() if schema.matches_header(names)), KnownSchema())

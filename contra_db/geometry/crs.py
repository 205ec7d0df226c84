"""Coordinate reference systems. This module imports pyproj, so import it lazily.

A CRS is text that pyproj reads, and None means longitude and latitude on WGS 84. Whatever axis order the
authority defines, x is the easting or the longitude, as in every GIS format.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyproj

from contra_db.errors import InputError
from contra_db.geometry.tracks import Floats

# PROJ opens the files that a definition names. Web Mercator's "@null" grid is not a file.
_FILE_REFERENCE = re.compile(r"(init|file|grids|model)\s*=(?!\s*(epsg:\d+|@null)([\s\"]|$))", re.I)
_PROBE_LENGTH = 10.0  # in the unit of the CRS; short enough to measure the local scale


class DeclaredCrs(NamedTuple):
    """The coordinate system that a source declares."""

    planar: bool | None  # None if it declares none
    crs: str | None = None  # None for WGS 84, and for a plane that is not georeferenced


@lru_cache(maxsize=64)
def parse_crs(text: str, label: str) -> DeclaredCrs:
    """Parse the CRS `text` of the source `label`: a code, WKT, PROJJSON or a PROJ string."""
    hint = "save it in a system that has an EPSG code"
    reference_error = InputError(f"{label} has a coordinate system that refers to another file; {hint}.")
    if _FILE_REFERENCE.search(text):
        raise reference_error
    try:
        crs = pyproj.CRS(re.sub(r"(?i)^(srid[=:]|\+init=epsg:)(\d+)$", r"EPSG:\2", text))
        crs = (crs.sub_crs_list or [crs])[0].to_2d()  # heights are dropped
    except pyproj.exceptions.CRSError:
        raise InputError(f"{label} has the unknown coordinate system {text!r:.60}; {hint}.") from None
    if crs.name.lower().startswith("undefined"):  # a GeoPackage's name for no CRS
        return DeclaredCrs(None)
    if crs.is_engineering:
        return DeclaredCrs(True)
    if "PARAMETERFILE" in crs.to_wkt():
        raise reference_error
    radius = crs.ellipsoid.semi_major_metre if crs.ellipsoid else 0
    if not (crs.is_projected or crs.is_geographic) or abs(radius - 6.37e6) > 1e5:
        raise InputError(f"{label} is in {crs.name!r:.60}, which is no map of the Earth; {hint}.")
    code = ":".join(crs.to_authority(min_confidence=100) or ())
    if code in ("EPSG:4326", "OGC:CRS84"):
        return DeclaredCrs(False)
    return DeclaredCrs(crs.is_projected, code or crs.to_wkt())


def is_same_crs(a: str | None, b: str | None) -> bool:
    """Return whether two CRSs are equivalent. Without a code, each file format has its own wording."""
    return a == b or (a is not None and b is not None and pyproj.CRS(a).equals(b))


def format_crs(crs: str | None) -> str:
    if crs is None:
        return "longitude and latitude (WGS 84)"
    return crs if re.fullmatch(r"\w+:\w+", crs) else repr(pyproj.CRS(crs).name)


def get_unit_name(crs: str) -> str:
    """Return the name of the linear unit, such as "metre" or "US survey foot"."""
    return pyproj.CRS(crs).axis_info[0].unit_name


def transform_points(xy: Floats, source: str | None, target: str | None) -> Floats:
    """Transform points from `source` to `target`. A point outside the domain becomes infinite."""
    with _disable_network():
        try:
            return np.column_stack(
                _get_transformer(source, target).transform(xy[:, 0].copy(), xy[:, 1].copy())
            )
        except pyproj.exceptions.ProjError:
            raise InputError(
                f"Cannot transform {format_crs(source)} to {format_crs(target)}; convert the source in a GIS."
            ) from None


def transform_query(query: Floats, text: str, planar: bool, crs: str | None) -> Floats:
    """Transform a query that declares the CRS `text` to the coordinates of a collection."""
    system = parse_crs(text, "The query")
    is_bare = system.planar and not system.crs
    if system.planar is None or (system.planar and planar and (is_bare or not crs)):
        return query
    if is_bare or (planar and not crs):
        descriptions = "in degrees", "on a plane with no known coordinate system"
        query_kind, collection_kind = reversed(descriptions) if is_bare else descriptions
        raise InputError(
            f"The query is {query_kind}, but the collection is {collection_kind}; give the query so too."
        )
    if not np.isfinite(transformed := transform_points(query, system.crs, crs)).all():
        raise InputError(
            f"The query lies outside {format_crs(system.crs)} or {format_crs(crs)}; check its coordinates."
        )
    return transformed


def compute_distortion(xy: Floats, crs: str) -> Floats:
    """Return, at each point, the maximum relative error of the projection in the length of a short line."""
    metres = _PROBE_LENGTH * pyproj.CRS(crs).axis_info[0].unit_conversion_factor
    starts, errors = transform_points(xy, crs, None), []
    for angle in np.radians([0, 45, 90, 135]):
        ends = transform_points(xy + _PROBE_LENGTH * np.array([np.cos(angle), np.sin(angle)]), crs, None)
        geodesic = np.asarray(pyproj.Geod(ellps="WGS84").inv(*starts.T, *ends.T)[2])
        errors.append(np.abs(metres / np.maximum(geodesic, 1e-9) - 1))
    return np.max(errors, axis=0)


@lru_cache(maxsize=16)
def _get_transformer(source: str | None, target: str | None) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source or "OGC:CRS84", target or "OGC:CRS84", always_xy=True)


@contextmanager
def _disable_network() -> Iterator[None]:
    """Disable PROJ's network access. With PROJ_NETWORK on, as conda sets it, it downloads datum grids."""
    was_enabled = pyproj.network.is_network_enabled()
    pyproj.network.set_network_enabled(False)
    try:
        yield
    finally:
        pyproj.network.set_network_enabled(was_enabled)

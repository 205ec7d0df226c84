"""Encoded polylines: a vectorized decoder, and inference of the precision and the number of dimensions.

The encoding is a sequence of variable-length integers, each the difference from the previous point. It states
neither its precision (Google uses 5 decimals, Valhalla 6) nor whether each point has an elevation as a third
value, which openrouteservice and GraphHopper add on request.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from contra_db.errors import InputError
from contra_db.geometry.tracks import Floats, Ints, compute_offsets
from contra_db.ingest.inference.column_mapping import ColumnMapping
from contra_db.ingest.inference.column_names import split_format
from contra_db.ingest.inference.known_schemas import normalize_name
from contra_db.ingest.inference.profile import NEARLY_ALL, Inference, TableProfile

_VARINTS = re.compile(r"(?:[_-~]{0,6}+[?-^])++")
_MAX_SCORED_ROWS = 1000


class PolylineFormat(NamedTuple):
    decimals: int
    dimensions: int

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Parse "polyline5" or "polyline6", with "z" appended if the points have an elevation."""
        return cls(6 if "6" in name else 5, 3 if name.endswith("z") else 2)

    @property
    def name(self) -> str:
        return f"polyline{self.decimals}{'z' * (self.dimensions == 3)}"

    @property
    def description(self) -> str:
        return f"encoded with {self.decimals} decimals{' and elevations' * (self.dimensions == 3)}"


def decode_polylines(texts: Iterable[str | None], format: PolylineFormat) -> tuple[Floats, Ints]:
    """Return the (latitude, longitude[, elevation]) of all points, and each line's offset.

    Invalid text has no points. Elevations are encoded in centimetres, and returned in metres.
    """
    deltas, value_counts = _decode_varints(texts)
    is_valid = value_counts % format.dimensions == 0
    steps = deltas[np.repeat(is_valid, value_counts)].reshape(-1, format.dimensions)
    point_counts = value_counts * is_valid // format.dimensions
    offsets, sums = compute_offsets(point_counts), np.vstack([[0] * format.dimensions, steps]).cumsum(axis=0)
    scales = (10**format.decimals, 10**format.decimals, 100)[: format.dimensions]
    return (sums[1:] - np.repeat(sums[offsets[:-1]], point_counts, axis=0)) / scales, offsets


def _decode_varints(texts: Iterable[str | None]) -> tuple[Ints, Ints]:
    """Return the integers of all texts, and the number of integers in each."""
    lines = [line if _VARINTS.fullmatch(line := (text or "").strip()) else "" for text in texts]
    # A character holds 5 bits, least significant first. Bit 5 is set if the integer continues.
    codes = np.frombuffer("".join(lines).encode(), np.uint8).astype(np.int64) - 63
    bounds = np.append(0, np.flatnonzero(codes < 32) + 1)
    shifts = 5 * (np.arange(len(codes)) - np.repeat(bounds[:-1], np.diff(bounds)))
    zigzag = np.add.reduceat((codes & 31) << shifts, bounds[:-1])
    return (zigzag >> 1) ^ -(zigzag & 1), np.diff(np.searchsorted(bounds, np.cumsum([0, *map(len, lines)])))


def infer_polyline_format(
    profile: TableProfile, mapping: ColumnMapping, rows: str
) -> Inference[PolylineFormat]:
    """Infer the format of `_points` from all of `rows` and from earlier loads. Raises if they conflict."""
    if explicit := split_format(mapping.options.geometry or "")[1]:
        return Inference(PolylineFormat.from_name(explicit))
    name, facts = mapping.positions.columns["geometry"].name, mapping.settings.facts
    prefix = f"encoding {name.lower()} "
    stored_names = (fact.removeprefix(prefix) for fact in facts if fact.startswith(prefix))
    stored = next(map(PolylineFormat.from_name, stored_names), None)

    def make_error(question: str, *formats: PolylineFormat) -> InputError:
        choices = " or ".join(f"`geometry={f'{name}:{format.name}'!r}`" for format in formats)
        return InputError(
            f"{mapping.table.label}, column {name}, has polylines that {question}; give {choices}."
        )

    dimensions = _infer_dimensions(profile.iterate_texts(rows, "_points"), stored)
    decimals = 6
    if not normalize_name(name).endswith("6"):
        decimals = _infer_decimals(profile.iterate_texts(rows, "_points"), dimensions or 3, stored)
    if not dimensions:
        raise make_error("may include elevations", *(PolylineFormat(decimals or 5, size) for size in (3, 2)))
    if not decimals:
        raise make_error("may have 5 or 6 decimals", *(PolylineFormat(count, dimensions) for count in (6, 5)))
    format = PolylineFormat(decimals, dimensions)
    facts = facts if stored else [*facts, prefix + format.name]
    return Inference(format, settings=replace(mapping.settings, facts=facts))


def _infer_dimensions(batches: Iterable[list[str]], stored: PolylineFormat | None) -> int:
    """Return 2 or 3, or 0 if the evidence is ambiguous.

    The number of integers in a line decides, unless it is a multiple of 6. A few lines may be truncated.
    """
    only_2d = only_3d = 0
    scores: list[float] = []
    for texts in batches:
        deltas, counts = _decode_varints(texts)
        only_2d += int(np.isin(counts % 6, (2, 4)).sum())
        only_3d += int((counts % 6 == 3).sum())
        if len(scores) < _MAX_SCORED_ROWS:
            lines = np.split(deltas, counts.cumsum()[:-1])
            scores += [_score_elevation(line) for line in lines if len(line) >= 6 and len(line) % 3 == 0]
    score = sum(scores) / np.sqrt(len(scores) or 1)
    if only_3d and only_3d >= NEARLY_ALL * (only_2d + only_3d):
        return 3 if score > 0 else 0
    if only_2d or only_3d:
        return 2 if only_2d >= NEARLY_ALL * (only_2d + only_3d) else 0
    return stored.dimensions if stored else 0 if score > 2 else 2


def _score_elevation(deltas: Ints) -> float:
    """Return roughly a z-score, which is positive if the line is smoother in 3 dimensions than in 2.

    Roughness is the total change between consecutive steps. It excludes the possible first elevation.
    """
    roughness = {}
    for dimensions in (2, 3):
        previous_steps = np.append(np.zeros(dimensions), deltas[dimensions:-dimensions])
        roughness[dimensions] = 1 + np.abs(deltas[dimensions:] - previous_steps)[3 - dimensions :].sum()
    return float(np.log(roughness[2] / roughness[3]) * np.sqrt(len(deltas) - 3))


def _infer_decimals(batches: Iterable[list[str]], dimensions: int, stored: PolylineFormat | None) -> int:
    """Return 6 if nearly all lines need it to be in range, 5 if no line suggests 6, and otherwise 0."""
    if stored and stored.decimals == 6:
        return 6
    valid_count = out_of_range_count = 0
    is_suspect = False
    for texts in batches:
        points, offsets = decode_polylines(texts, PolylineFormat(5, dimensions))
        starts = np.unique(offsets)[:-1]
        extent = np.maximum.reduceat(
            (np.abs(points[:, :2]) / (90, 360)).max(axis=1), starts
        )  # 1 at the limit
        is_valid = extent <= 10  # with 6 decimals
        valid_count += int(is_valid.sum())
        out_of_range_count += int((extent[is_valid] > 1).sum())
        is_suspect |= bool((np.abs(points[starts[is_valid], 1]) > 180).any())
    if not (out_of_range_count or is_suspect):
        return 5
    return 6 if not stored and out_of_range_count >= NEARLY_ALL * valid_count else 0

"""Result geometries against Shapely, and exports."""

from functools import partial

import numpy as np
import pyarrow as pa
import shapely

import contra_db
from benchmarks.harness import Bench, read_arrays, time_call
from contra_db.export.geoarrow import encode_wkb
from contra_db.geometry.tracks import Tracks


def run_benchmarks(bench: Bench) -> None:
    source = bench.generate_trips(100_000)
    tracks = Tracks.from_arrays([xy for xy in read_arrays(source) if len(xy) > 1], planar=False)

    def build_lines() -> np.ndarray:
        return shapely.from_ragged_array(shapely.GeometryType.LINESTRING, tracks.xy, (tracks.offsets,))

    theirs = time_call(lambda: pa.array(shapely.to_wkb(build_lines())), 3)
    bench.print_result(
        "`geom` for 100,000 trips", time_call(lambda: encode_wkb(tracks), 3), "Shapely", theirs
    )
    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        for suffix in ("geoparquet", "gpkg", "gpx"):
            path = bench.directory / f"export.{suffix}"
            bench.print_result(f"Export them, with times, as {suffix}", time_call(partial(db.export, path)))
            path.unlink()

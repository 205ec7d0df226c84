"""The load time of each format, against its library's parse time plus a load of plain Parquet."""

import json
import struct
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import fitdecode
import geopandas
import pandas as pd
import polyline
import pyogrio
import pyproj
import python_calamine
import shapely

import contra_db
from benchmarks.harness import Bench, time_call

FIXES = 600_000
SLOW_FORMAT_FIXES = 100_000  # for formats that are slow to write or to parse

Case = tuple[str, Path, Callable[[], Any], pd.DataFrame]  # label, source, the library's parse, the fixes


def run_benchmarks(bench: Bench) -> None:
    fixes = pd.read_parquet(bench.get_sample("porto"), columns=["traj_id", "t", "lon", "lat"]).head(FIXES)
    with tempfile.TemporaryDirectory(dir=bench.directory) as name:
        directory = Path(name)
        for label, path, parse, expected in (
            *write_gis_formats(fixes, directory),
            *write_other_formats(fixes.head(SLOW_FORMAT_FIXES), directory),
        ):
            expected.to_parquet(plain := directory / "plain.parquet")
            theirs = time_call(parse, repeat=3) + time_load(plain)
            against = "the library, and a load of Parquet"
            bench.print_result(
                f"Load {len(expected):,} fixes of {label}", time_load(path), against, theirs, "at least 0.67"
            )


def time_load(path: Path) -> float:
    def load_once() -> None:
        with tempfile.TemporaryDirectory() as directory, contra_db.connect(f"{directory}/trips.duckdb") as db:
            db.load(path)

    return time_call(load_once, repeat=3)


def write_gis_formats(fixes: pd.DataFrame, directory: Path) -> Iterator[Case]:
    xy = fixes[["lon", "lat"]].to_numpy()
    points = geopandas.GeoDataFrame(fixes[["traj_id", "t"]], geometry=shapely.points(xy), crs=4326)
    line_fixes = fixes[fixes.groupby("traj_id")["lon"].transform("size") > 1].drop(columns="t")
    trip, ids = pd.factorize(line_fixes["traj_id"])
    shapes = shapely.linestrings(line_fixes[["lon", "lat"]].to_numpy(), indices=trip)
    lines = geopandas.GeoDataFrame({"traj_id": ids}, geometry=shapes, crs=4326)
    for label, suffix in (("GeoPackage", "gpkg"), ("Shapefile", "shp"), ("FlatGeobuf", "fgb")):
        for geometry_type, layer, expected in (("points", points, fixes), ("lines", lines, line_fixes)):
            layer.to_file(path := directory / f"{geometry_type}.{suffix}", spatial_index=False)
            yield f"{label} {geometry_type}", path, partial(pyogrio.read_arrow, path), expected

    lines.to_crs(3857).to_file(path := directory / "mercator.gpkg", spatial_index=False)
    transformer = pyproj.Transformer.from_crs(3857, 4326, always_xy=True)
    yield (
        "GeoPackage lines in Web Mercator",
        path,
        lambda: (pyogrio.read_arrow(path), transformer.transform(*xy.T)),
        line_fixes,
    )

    encoded = [polyline.encode(line.coords[:], geojson=True) for line in shapes]
    pd.DataFrame({"id": ids, "polyline": encoded}).to_csv(text := directory / "encoded.csv", index=False)
    yield "encoded polylines", text, lambda: [polyline.decode(line) for line in encoded], line_fixes


def write_other_formats(fixes: pd.DataFrame, directory: Path) -> Iterator[Case]:
    fixes.to_excel(book := directory / "fixes.xlsx", index=False)
    yield "xlsx", book, lambda: python_calamine.load_workbook(book).get_sheet_by_index(0).to_python(), fixes

    fixes = fixes.assign(iso=fixes["t"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
    trips = [trip for _, trip in fixes.groupby("traj_id")]
    (kml := directory / "tracks.kml").write_text(f"<kml>{''.join(map(format_placemark, trips))}</kml>")
    yield "KML", kml, lambda: ElementTree.parse(kml), fixes.drop(columns="iso")

    # One person's fixes, a second apart.
    feed = fixes.assign(traj_id=1, t=pd.date_range("2024-05-01", periods=len(fixes), freq="s"))
    path = [
        {"point": f"{fix.lat}°, {fix.lon}°", "time": f"{fix.t.isoformat()}Z"} for fix in feed.itertuples()
    ]
    (timeline := directory / "timeline.json").write_text(
        json.dumps({"semanticSegments": [{"timelinePath": path}]})
    )
    yield "Google Timeline", timeline, lambda: json.loads(timeline.read_text()), feed.drop(columns="iso")

    (rides := directory / "rides").mkdir()
    for number, trip in enumerate(trips):
        (rides / f"{number}.fit").write_bytes(encode_fit_activity(trip))
    yield (
        "FIT",
        rides,
        lambda: [len(list(fitdecode.FitReader(ride))) for ride in rides.iterdir()],
        fixes.drop(columns="iso"),
    )


def format_placemark(trip: pd.DataFrame) -> str:
    fixes = (f"<when>{fix.iso}</when><coord>{fix.lon} {fix.lat} 0</coord>" for fix in trip.itertuples())
    return f"<Placemark><Track>{''.join(fixes)}</Track></Placemark>"


def encode_fit_activity(trip: pd.DataFrame) -> bytes:
    """Encode a FIT file: a header, the record definition, the records and a checksum."""
    body = struct.pack("<BBBHB9B", 0x40, 0, 0, 20, 3, 253, 4, 0x86, 0, 4, 0x85, 1, 4, 0x85)
    for fix in trip.itertuples():
        seconds = int(fix.t.timestamp()) - 631_065_600
        body += struct.pack("<BIii", 0, seconds, int(fix.lat * 2**31 / 180), int(fix.lon * 2**31 / 180))
    content = struct.pack("<BBHI4s", 12, 32, 2100, len(body), b".FIT") + body
    return content + struct.pack("<H", fitdecode.utils.compute_crc(content))

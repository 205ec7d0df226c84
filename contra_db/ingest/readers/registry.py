"""The file formats. To add one, write a module with a `Reader` and list it in `READERS`."""

import re

from contra_db.ingest.readers.base import Reader, SourceFile
from contra_db.ingest.readers.delimited import DelimitedReader
from contra_db.ingest.readers.fit import FitReader
from contra_db.ingest.readers.gpx import GpxReader
from contra_db.ingest.readers.json import JsonReader
from contra_db.ingest.readers.kml import KmlReader
from contra_db.ingest.readers.ogr import FlatGeobufReader, GeoPackageReader, ShapefileReader
from contra_db.ingest.readers.parquet import ParquetReader
from contra_db.ingest.readers.records import RecordReader
from contra_db.ingest.readers.spreadsheet import SpreadsheetReader
from contra_db.ingest.source_table import NoPositionsError

_TABLE_HINT, _LAYER_HINT = "save its table as CSV or Parquet", "save it as a GeoPackage"
_ARCHIVE_HINT, _GPX_HINT, _NO_TRACKS_HINT = "extract it first", "convert it to GPX", "give a file with tracks"
_UNSUPPORTED_FORMATS = [  # a regular expression for the first bytes, a description, and a hint
    (rb"SQLite format 3\0", "an SQLite database", _TABLE_HINT),
    (rb".{8}DUCK.\0", "a DuckDB database", _TABLE_HINT),
    (rb"CDF[\x01\x02\x05]", "a netCDF file", _TABLE_HINT),
    (rb"\x89HDF", "an HDF5 or netCDF file", _TABLE_HINT),
    (rb"ARROW1\0|FEA1\0", "an Arrow or Feather file", _TABLE_HINT),
    (rb"Obj\x01", "an Avro file", _TABLE_HINT),
    (rb"\x93NUMPY", "a NumPy array", _TABLE_HINT),
    (rb"\x80[\x04\x05]\x95", "a Python pickle", _TABLE_HINT),
    (rb"MATLAB \d\.\d MAT", "a MATLAB file", _TABLE_HINT),
    (rb"X\n\0\0|RDX\d\n", "an R data file", _TABLE_HINT),
    (rb".{4}\n\tOSMHeader", "an OpenStreetMap extract", _LAYER_HINT),
    (rb"!table\s", "a MapInfo table", _LAYER_HINT),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _ARCHIVE_HINT),
    (rb"Rar!\x1a", "a RAR archive", _ARCHIVE_HINT),
    (rb"BZh\d1AY", "a bzip2 archive", _ARCHIVE_HINT),
    (rb"\xfd7zXZ", "an xz archive", _ARCHIVE_HINT),
    (rb".{257}ustar[\0 ]", "a tar archive", _ARCHIVE_HINT),
    (rb"([^\n]*\n)?\$G[A-Z]{4},", "a log of NMEA sentences", _GPX_HINT),
    (rb"!AIVD[MO],", "a log of raw AIS messages", "decode it to CSV"),
    (rb"A\w{3}[^\n]*\nHFDTE", "an IGC flight log", _GPX_HINT),
    (rb"MsRc[df]", "a Garmin MapSource file", _GPX_HINT),
    (rb"%PDF-", "a PDF document", _NO_TRACKS_HINT),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*", "an image", _NO_TRACKS_HINT),
]
_UNSUPPORTED_SIGNATURE = re.compile(b"|".join(pattern for pattern, _, _ in _UNSUPPORTED_FORMATS), re.DOTALL)


class UnsupportedFormatReader(RecordReader):
    """Recognizes common formats that are not read, so that the error can name the format."""

    suffixes = ()

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return _UNSUPPORTED_SIGNATURE.match(file.head) is not None

    def add_file(self, file: SourceFile, file_index: int) -> None:
        for pattern, description, hint in _UNSUPPORTED_FORMATS:
            if re.match(pattern, file.head, re.DOTALL):
                raise NoPositionsError(f"is {description}, a format that contra-db does not read; {hint}")


READERS: list[type[Reader]] = [  # in the order in which their signatures are tried
    ParquetReader,
    KmlReader,
    GpxReader,
    JsonReader,
    FitReader,
    GeoPackageReader,
    ShapefileReader,
    FlatGeobufReader,
    SpreadsheetReader,
    UnsupportedFormatReader,
    DelimitedReader,
]
READERS_BY_SUFFIX = {suffix: reader for reader in READERS for suffix in reader.suffixes}
# The suffix of the main file, by the suffix of its sidecar.
MAIN_SUFFIXES = {sidecar: reader.suffixes[0] for reader in READERS for sidecar in reader.sidecar_suffixes}


def select_reader(file: SourceFile) -> type[Reader]:
    """Select by signature, then by suffix. Delimited text has no signature, and is the default."""
    if file.reader_class:
        return file.reader_class
    if file.size <= len(file.head) and not file.ascii_head:
        return DelimitedReader  # which reports the file as empty, whatever its suffix
    matches = (reader for reader in READERS if reader.has_signature(file))
    return next(matches, None) or READERS_BY_SUFFIX.get(file.suffix, DelimitedReader)

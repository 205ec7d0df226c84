"""The interface between the readers and column inference: raw rows, and what their format declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, cast

from duckdb.sqltypes import DuckDBPyType

from contra_db.errors import InputError

# The `crs` of GeoJSON that names none: degrees by the standard, although some files hold planar values.
GEOJSON_DEFAULT_CRS = "unstated"

type Role = Literal["geometry", "lon", "lat", "time", "track", "elevation", "pauses"]


class NoPositionsError(InputError):
    """A source has no recognizable positions. The message is a predicate, without the file's name.

    The file is skipped if it was found through a directory, a glob pattern or an archive.
    """


class EmptyFileError(NoPositionsError):
    """A valid file has no data. It is skipped even if it was named explicitly, unless it is the only one."""


@dataclass(frozen=True)
class Column:
    """A column of a `SourceTable`, or an expression that is derived from its columns."""

    name: str  # as in the source
    sql: str  # an expression over the table's query
    type: DuckDBPyType
    crs: str | None = None  # declared for this geometry column, for pyproj; "" if unknown
    is_polygon: bool = False  # declared as polygons, whose nested lists have the same type as lines

    @property
    def is_text(self) -> bool:
        return self.type.id == "varchar"

    @property
    def is_list(self) -> bool:
        return self.type.id in ("list", "array")

    @property
    def is_nested(self) -> bool:
        return self.is_list or self.type.id in ("struct", "map", "geometry", "blob")

    @property
    def is_temporal(self) -> bool:
        return self.type.id == "date" or self.type.id.startswith("timestamp")

    @property
    def is_number(self) -> bool:
        return self.type.id.endswith(("int", "integer")) or self.type.id in ("float", "double", "decimal")

    def get_element(self, sql: str = "") -> Column:
        """Return an element of this list column, which the expression `sql` refers to."""
        return Column(self.name, sql, cast(DuckDBPyType, self.type.children[0][1]))


@dataclass(frozen=True)
class SourceTable:
    """The rows of one or more files that have the same columns, before column inference.

    `query` selects `c0`, `c1`, ... (a user's column names never appear in SQL), `_file`, `_fault` (why the
    row is invalid, or NULL) and, if `has_row_numbers`, `_row`. Without `_row`, rows come in file order.

    `declared` maps a role to the member of `columns` that the format itself assigns to it. It takes
    precedence over column names and values. Every other column is an attribute, and may have any name.

    | Role | Column |
    |---|---|
    | `geometry` | The primary geometry |
    | `lon`, `lat` | Degrees on WGS 84: a number per row, or a list per row if a row is a trajectory |
    | `time` | Likewise a time or a list of times. Without it, an attribute may hold the time |
    | `track` | Divides each file into tracks. Without an id column, the id is the file's name plus this |
    | `elevation` | The height of the position in `lon` and `lat`: a number or a list, as they are |
    | `pauses` | A list of the 0-based steps of a row's line during which the recording was paused |

    `point_columns` hold measurements at each fix, and the columns of the last two roles. They vary between
    files of one format, so they take no part in inference and do not identify the header.
    """

    label: str  # identifies the files in messages
    columns: list[Column]
    query: str
    declared: Mapping[Role, Column] = field(default_factory=dict)
    point_columns: list[Column] = field(default_factory=list, kw_only=True)
    crs: str | None = None  # of columns x and y; a geometry column has its own
    separator: str | None = None  # set for delimited text, whose cells may be padded or escaped
    has_row_numbers: bool = False
    # Each scan is spent mostly on opening files.
    has_many_small_files: bool = False
    # The rows are not in the order in which they were written.
    is_shuffled: bool = False
    # The format defines the positions and times, so the options that name or parse them do not apply.
    has_fixed_schema: bool = False
    # To call after a failed scan: returns the table from a more tolerant parser, or raises `InputError`.
    reparse: Callable[[], SourceTable | None] | None = None

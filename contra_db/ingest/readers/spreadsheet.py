"""Excel and OpenDocument workbooks. Each sheet is converted to delimited text, and then read as that."""

import csv
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

lazy import python_calamine as calamine

from contra_db.ingest.context import StagingContext
from contra_db.ingest.readers.base import SourceFile, make_corrupt_file_error, select_layers
from contra_db.ingest.readers.delimited import DelimitedReader
from contra_db.ingest.source_table import EmptyFileError, NoPositionsError


class SpreadsheetReader(DelimitedReader):
    suffixes = (".xlsx", ".xlsm", ".xls", ".ods")

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        """A zip file is an office document here, since `file_discovery` has extracted all others."""
        return file.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))

    @classmethod
    def list_layers(cls, file: SourceFile, context: StagingContext) -> list[SourceFile]:
        if not cls.has_signature(file):  # programs often save delimited text as .xls
            return [file]
        visible = calamine.SheetVisibleEnum.Visible
        try:
            with Path(file.path).open("rb") as stream, calamine.load_workbook(stream) as workbook:
                names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
                sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        except calamine.CalamineError as error:
            if file.suffix in cls.suffixes:
                raise make_corrupt_file_error(file, "a workbook", error) from error
            raise NoPositionsError(
                "is an office document, which is not read; save its table as CSV"
            ) from error
        if not (names := [name for name in names if sheets[name].height]):
            raise EmptyFileError("has only empty sheets; give a file with rows of positions")
        layers = select_layers(file, names, context)
        return [_write_sheet(layer, sheets[str(layer.layer)], context.generate_path()) for layer in layers]


def _write_sheet(layer: SourceFile, sheet: calamine.CalamineSheet, path: Path) -> SourceFile:
    with path.open("w", encoding="utf-8", newline="") as stream:
        rows = (map(_format_cell, row) for row in sheet.iter_rows())
        csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(rows)
    return replace(layer, path=str(path), size=path.stat().st_size, encoding="utf-8")


def _format_cell(cell: object) -> object:
    """Calamine returns the id 7 as 7.0, a time at midnight as a date, and 25:00:00 as a day and an hour."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() else cell
    if type(cell) is timedelta:
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours}{str(rest).removeprefix('0')}"  # `rest` is "0:MM:SS[.ffffff]"
    return f"{cell} 00:00:00" if type(cell) is date else cell

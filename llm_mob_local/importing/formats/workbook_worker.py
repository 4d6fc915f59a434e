"""A script that reads a workbook from stdin, and prints a JSON object of its sheets as TSV."""

import csv
import io
import json
import sys
from datetime import date, datetime

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum


def _convert_cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return datetime(value.year, value.month, value.day) if type(value) is date else value


def _format_sheet(sheet: CalamineSheet) -> str:
    if sheet.start is None:
        return ""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    padding = [""] * sheet.start[1]  # so that --columns numbers the columns from A
    for row in sheet.iter_rows():
        if row.count("") < len(row):
            writer.writerow([*padding, *map(_convert_cell, row)])
    return text.getvalue()


if __name__ == "__main__":
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    names = [
        sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
    ]
    json.dump({name: _format_sheet(workbook.get_sheet_by_name(name)) for name in names}, sys.stdout)

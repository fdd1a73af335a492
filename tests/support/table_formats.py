"""The sample run alpha as a verdict table, in the layouts, encodings and formats that common tools write."""

import csv
import gzip
import io
import json
import math

import openpyxl
import pandas as pd

from clash_core.scoring import task_ids
from tests.support.samples import HEADER, build_rows, to_csv

ALPHA_CSV = to_csv(build_rows())
ALPHA_FRAME = pd.DataFrame(build_rows(), columns=HEADER)


def _build_csv_with_mapped_column(column, transform):
    """Return `ALPHA_CSV` with `transform` applied to each cell of `column`."""
    rows = build_rows()
    column_index = HEADER.index(column)
    for row in rows:
        row[column_index] = transform(row[column_index])
    return to_csv(rows)


def build_workbook(**sheets):
    """Return an .xlsx file with the rows of each of `sheets` under its title."""
    excel_workbook = openpyxl.Workbook()
    data = io.BytesIO()
    for title, content in sheets.items():
        sheet = excel_workbook.create_sheet(title)
        for row in content:
            sheet.append(row)
    excel_workbook.save(data)
    return data.getvalue()


# File contents by name. Each holds the same verdicts as `ALPHA_CSV`, or the same required ones.
EQUIVALENT_TABLES = {
    "semicolons.csv": to_csv(build_rows(), delimiter=";"),
    "tabs.tsv": to_csv(build_rows(), delimiter="\t"),
    "quoted.csv": to_csv(build_rows(), quoting=csv.QUOTE_ALL),
    "spaced.csv": to_csv(build_rows(), quoting=csv.QUOTE_ALL).replace(",", ", "),
    "bom.csv": ALPHA_CSV.encode("utf-8-sig"),
    "utf16.txt": to_csv(build_rows(), delimiter="\t").encode("utf-16"),
    "lf.csv": ALPHA_CSV.replace("\r\n", "\n"),
    "cr.csv": ALPHA_CSV.replace("\r\n", "\r"),
    "title.csv": "Verdicts, model and run 3\r\nsep=,\r\n\r\n" + ALPHA_CSV + "\r\nExported on Monday\r\n",
    "empty_rows.csv": ALPHA_CSV.replace("\r\n", "\r\n\r\n,,,,\r\n  \r\n"),
    "twice.csv": ALPHA_CSV + ALPHA_CSV,
    "trailing.csv": ALPHA_CSV.replace("True\r\n", "True,,\r\n"),
    "short_rows.csv": to_csv(build_rows(), [*HEADER, "error"]),
    "headings.csv": to_csv(
        [row[::-1] for row in build_rows()], [" Passed", "ROLE ", "Check Index", "Task-ID", "Model"]
    ),
    "pandas.csv": ALPHA_FRAME.assign(notes='a "note",\nof two lines', error=math.nan).reset_index().to_csv(),
    **{
        f"{yes}.csv": _build_csv_with_mapped_column("passed", {True: yes, False: no}.get)
        for yes, no in [
            ("TRUE", "FALSE"),
            ("1", "0"),
            ("1.0", "0.0"),
            ("yes", " No"),
            ("pass", "FAIL"),
            ("WAHR", "FALSCH"),
        ]
    },
    "round_and_check.csv": ALPHA_FRAME.rename(columns={"passed": "check_passed"}).assign(success=False).to_csv(),
    "floats.csv": _build_csv_with_mapped_column("check_index", float),
    "roles.csv": _build_csv_with_mapped_column("role", lambda role: f" {role.title()}"),
    "blank_roles.csv": _build_csv_with_mapped_column("role", lambda role: "" if role == "required" else role),
    "short_ids.csv": _build_csv_with_mapped_column("task_id", task_ids.strip_prefix),
    "no_diagnostics.csv": to_csv([row for row in build_rows() if row[3] == "required"]),
    "decimal_commas.csv": to_csv([[*row, "0,5"] for row in build_rows()], [*HEADER, "weight"], delimiter=";"),
    "table.csv.gz": gzip.compress(ALPHA_CSV.encode()),
    "book.xlsx": build_workbook(
        Notes=[["nothing"]], Data=[["My verdicts"], [], [None, *HEADER], *([None, *row] for row in build_rows())]
    ),
    "rows.jsonl": ALPHA_FRAME.to_json(orient="records", lines=True),
    "utf16.jsonl": ALPHA_FRAME.to_json(orient="records", lines=True).encode("utf-16"),
    **{
        f"{orient}.json": ALPHA_FRAME.to_json(orient=orient, indent=2)
        for orient in ("records", "columns", "split", "table", "index")
    },
    "wandb.table.json": json.dumps(
        {"_type": "table", "columns": HEADER, "data": build_rows(), "ncols": 5, "nrows": 24}
    ),
    "lists.json": json.dumps(ALPHA_FRAME.to_dict("list")),
    "wrapped.json": json.dumps({"verdicts": ALPHA_FRAME.to_dict("records")}),
}

"""Choosing a reader imports no table library."""

import subprocess
import sys

from tests.support.samples import ROOT

# Calls four readers' `can_read`, then prints the table libraries that have been imported.
SCRIPT = """
import io, sys
from clash_core.io.diagnostics import LoadReport
from clash_core.io.limits import ResourceCounter
from clash_core.io.open_file import OpenFile
from clash_core.io.sources import build_upload_sources
from clash_core.io.tabular import dataframe, delimited, json_table, labels_file, parquet, workbook

data = '{"task_id": "a"}'.encode()
(source,) = build_upload_sources([("a.jsonl", data)], ResourceCounter())
file = OpenFile(source, io.BytesIO(data), data, ResourceCounter(), LoadReport())
assert [reader.can_read(file) for reader in (workbook, parquet, json_table, delimited)] == [False, False, True, True]
print(*{"pandas", "pyarrow", "bs4", "openpyxl", "python_calamine"} & sys.modules.keys())
"""


def test_can_read_ascii_json_imports_no_table_library():
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout.split() == []

"""Limits on the expanded size of workbooks, Parquet files and JSON tables, and unusual XML in workbooks."""

import io
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clash_core.errors import LimitError
from clash_core.io import limits
from clash_core.io.limits import MB
from tests.support.samples import (
    HEADER,
    R02,
    build_rows,
    get_load_error,
    get_names,
    linux_only,
    load_upload,
    run_cli_with_memory_limit,
    score_single_run,
    to_zip,
    write_files,
)

NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
SHEET_PATH = "xl/worksheets/sheet1.xml"
SHARED_CELL = '<c t="s"><v>0</v></c>'


def build_row_xml(*cells, attributes=""):
    """Return a worksheet row of `cells`, each an XML element or the text of an inline string."""
    xml = (cell if cell.startswith("<") else f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in cells)
    return f"<row{attributes}>{''.join(xml)}</row>"


def build_workbook_from_xml(row_xml, shared_string="text", prolog="", parts=None):
    """Return an .xlsx file whose sheet has the header task_id, passed, message and then `row_xml`.

    `shared_string` is its only shared string, `prolog` precedes the sheet's XML, and `parts` replaces members by path.
    """
    data = io.BytesIO()
    openpyxl.Workbook().save(data)
    with zipfile.ZipFile(data) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    header = build_row_xml("task_id", "passed", "message")
    files[SHEET_PATH] = f"{prolog}<worksheet {NAMESPACE}><sheetData>{header}{row_xml}</sheetData></worksheet>"
    files["xl/sharedStrings.xml"] = f"<sst {NAMESPACE}><si><t>{shared_string}</t></si></sst>"
    return to_zip(files | (parts or {}))


def build_parquet(columns, **options):
    """Return a Parquet file of `columns` and a generated `task_id`. `options` go to `write_table`."""
    row_count = len(next(iter(columns.values())))
    data = io.BytesIO()
    table = pa.table({"task_id": [f"a_v01_r{index}" for index in range(row_count)]} | columns)
    pq.write_table(table, data, store_schema=False, **options)
    return data.getvalue()


def build_repeated_text_array(row_count, length=MB):
    """Return an array of `row_count` texts of `length` characters, whose dictionary stores the text once."""
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), ["x" * length])


def nest_in_struct(array):
    """Return a struct array whose only field is `array`."""
    return pa.StructArray.from_arrays([array], ["instruction"])


def nest_in_list(array):
    """Return a list array whose only row holds all of `array`."""
    return pa.ListArray.from_arrays([0, len(array)], array)


# By name: a function that builds the file, and the limit that its error states.
EXPANDING_FILES = {
    "shared.xlsx": (lambda: build_workbook_from_xml(build_row_xml(R02, "1", SHARED_CELL) * 6000, "x" * MB), "150 MB"),
    "flat.parquet": (
        lambda: build_parquet({"passed": [True] * 3000, "message": build_repeated_text_array(3000)}),
        "400,000,000 characters",
    ),
    "struct.parquet": (lambda: build_parquet({"metadata": nest_in_struct(build_repeated_text_array(3000))}), "400 MB"),
}


@linux_only
@pytest.mark.parametrize("name", EXPANDING_FILES)
def test_export_file_expanding_to_gigabytes_reports_limit_within_2_gb_of_memory(name, tmp_path):
    build_file, expected_limit = EXPANDING_FILES[name]
    result = run_cli_with_memory_limit("export", write_files(tmp_path, {name: build_file()}) / name)
    assert result.returncode == 2
    assert expected_limit in result.stderr


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"metadata": nest_in_struct(nest_in_list(build_repeated_text_array(2000, 1000)))}, {}),
        ({"metadata": nest_in_struct(build_repeated_text_array(2000, 1000))}, {"row_group_size": 500}),
        ({"metadata": nest_in_list(pa.array([True] * 100_000))}, {}),
        ({"passed": [True] * 2000, "message": pa.array([b"x" * 1000] * 2000, pa.binary(1000))}, {}),
        (
            {"passed": [True] * 2000, "message": ["x" * 1000] * 2000},
            {"use_dictionary": False, "column_encoding": {"message": "DELTA_BYTE_ARRAY"}},
        ),
        ({"metadata.check_results": nest_in_list(nest_in_struct(build_repeated_text_array(2000, 1000)))}, {}),
    ],
    ids=["list", "row groups", "value count", "fixed length", "delta", "dotted name"],
)
def test_parquet_decoded_size_past_limit_is_rejected(columns, options, monkeypatch):
    data = build_parquet(columns, **options)
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", MB)
    error = get_load_error({"v.parquet": data})
    assert error.code == "parquet_too_large"
    assert "1 MB" in error


def test_parquet_flat_column_with_dotted_name_is_not_counted_as_nested(monkeypatch):
    data = build_parquet({"passed": [True] * 2000, "check.name": build_repeated_text_array(2000, 1000)})
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", MB)
    assert not load_upload({"v.parquet": data}).load_report.errors


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_delta_encoded_strings_load(encoding):
    columns = {"passed": [True, False], "model": ["alpha", "alpha"]}
    data = build_parquet(columns, use_dictionary=False, column_encoding={"model": encoding})
    assert get_names(load_upload({"v.parquet": data})) == ["alpha"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"row_xml": build_row_xml(*["<c/>"] * 2000)}, "too_many_xml_nodes"),
        (
            {"row_xml": "", "parts": {"xl/styles.xml": f"<a {NAMESPACE}>{build_row_xml(*'abc') * 200}</a>"}},
            "too_many_xml_nodes",
        ),
        ({"row_xml": "", "shared_string": "</t></si><si><t>" * 2000}, "too_many_xml_nodes"),
        ({"row_xml": "", "prolog": '<!DOCTYPE a [<!ENTITY e "text">]>'}, "xml_doctype"),
        ({"row_xml": f'<row a="{"x" * 10 * MB}"/>'}, "xml_tag_too_long"),
        (
            {"row_xml": build_row_xml(R02, "1", attributes=' r="5"') + build_row_xml(R02, "0", attributes=' r="3"')},
            "rows_out_of_order",
        ),
    ],
    ids=["cells", "styles", "strings", "entity", "tag", "row order"],
)
def test_workbook_unbounded_or_unordered_xml_is_rejected(arguments, expected, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_XML_NODES", 1000)
    assert get_load_error({"v.xlsx": build_workbook_from_xml(**arguments)}).code == expected


@pytest.mark.parametrize(
    ("row_xml", "cell"),
    [
        ('<row r="50000"><c r="XFD50000"><v>1</v></c></row>', "XFD50000"),
        ('<row r="2"><c r="A999999999"><v>1</v></c></row>', "A999999999"),
        ('<row r="9000000"><c r="A9000000"><v>1</v></c></row>', "A9000000"),
        (f'<row r="1000000">{"<c/>" * 26}<c><v>1</v></c></row>', "AA1000000"),
        ('<row r="50000"><x:c xmlns:x="x" t="n" r=\'XFD50000\'><x:v>1</x:v></x:c></row>', "XFD50000"),
    ],
    ids=["column", "reference outside row", "row", "no reference", "prefix"],
)
def test_workbook_distant_cell_is_rejected_with_its_reference(row_xml, cell):
    error = get_load_error({"v.xlsx": build_workbook_from_xml(row_xml)})
    assert error.code == "worksheet_too_large"
    assert error.location.endswith(f"cell {cell}")


def test_workbook_repeated_shared_string_past_size_limit_is_rejected_with_cell_reference(monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", MB)
    rows = "".join(f'<row r="{number}"><c r="B{number}" t="s"><v>0</v></c></row>' for number in range(1, 20))
    parts = {SHEET_PATH: f"<worksheet {NAMESPACE}><sheetData>{rows}</sheetData></worksheet>"}
    error = get_load_error({"v.xlsx": build_workbook_from_xml("", "x" * (MB // 8), parts=parts)})
    assert error.code == "workbook_too_large"
    assert error.location.endswith("cell B9")  # eight cells reach the limit exactly


def test_workbook_huge_declared_string_count_is_rejected():
    parts = {"xl/sharedStrings.xml": f'<sst {NAMESPACE} uniqueCount="99999999999"/>'}
    assert get_load_error({"v.xlsx": build_workbook_from_xml("", parts=parts)}).code == "too_many_xml_nodes"


def test_workbook_distant_formatted_empty_cell_loads():
    distant_row = '<row r="1048576"><c r="XFD1048576" s="0"/></row>'
    collection = load_upload(
        {"v.xlsx": build_workbook_from_xml(build_row_xml(R02, "1", SHARED_CELL) + distant_row, "a_x000D_b")}
    )
    assert list(collection.gradings[0].checks.message) == ["a\rb"]


def test_workbook_empty_shared_string_keeps_later_indexes():
    parts = {
        "xl/sharedStrings.xml": f"<sst {NAMESPACE}><si/><si></si><si><t>third</t></si><si><t>fourth</t></si></sst>"
    }
    data = build_workbook_from_xml(build_row_xml(R02, "1", '<c t="s"><v>2</v></c>'), parts=parts)
    assert list(load_upload({"v.xlsx": data}).gradings[0].checks.message) == ["third"]


def test_workbook_missing_shared_strings_is_rejected():
    rows = '<row r="1"><c r="A1" t="s"><v>5</v></c></row>'
    parts = {
        SHEET_PATH: f"<worksheet {NAMESPACE}><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": "<sst/>",
    }
    assert get_load_error({"v.xlsx": build_workbook_from_xml("", parts=parts)}).code == "corrupt_workbook"


@pytest.mark.parametrize("style", ["", ' s="0"'], ids=["Excel", "LibreOffice"])
def test_workbook_shared_strings_as_spreadsheet_programs_write_them_load(style):
    strings = "".join(f"<si><t>{text}</t></si>" for text in ("task_id", "passed", R02))
    rows = (
        f'<row r="1" spans="1:2"><c r="A1"{style} t="s"><v>0</v></c><c r="B1"{style} t="s"><v>1</v></c></row>'
        f'<row r="2" spans="1:2"><c r="A2"{style} t="s"><v>2</v></c><c r="B2"{style}><v>1</v></c></row>'
    )
    parts = {
        SHEET_PATH: f"<worksheet {NAMESPACE}><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f'<sst {NAMESPACE} uniqueCount="3">{strings}</sst>',
    }
    assert score_single_run(load_upload({"v.xlsx": build_workbook_from_xml("", parts=parts)}))["passed"] == 1


@pytest.mark.parametrize(
    ("attributes", "error_text"),
    [('t="e"', "#REF!"), ('s="0" t="e"', "#VALUE!"), ('t="e" s="0"', "#VALUE!"), ('t="e" s="0" vm="1"', "#VALUE!")],
)
def test_workbook_error_cell_in_any_attribute_order_is_rejected(attributes, error_text):
    row_xml = build_row_xml(R02, f"<c {attributes}><v>{error_text}</v></c>")
    error = get_load_error({"v.xlsx": build_workbook_from_xml(row_xml)})
    assert error.code == "invalid_value"
    assert error_text in error


def test_json_table_long_heading_counts_toward_size_limit_once_per_row(monkeypatch):
    monkeypatch.setitem(limits.READ_LIMITS, "bytes unpacked", MB)
    table = {"columns": [*HEADER, "x" * 100_000], "data": [[*row, 0] for row in build_rows()]}
    with pytest.raises(LimitError) as raised:
        load_upload({"v.json": json.dumps(table)})
    assert raised.value.code == "too_many_bytes_unpacked"

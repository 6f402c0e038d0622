"""Every format gives what the same table gives as a clean CSV file, whole or row by row."""

import csv
import gzip
import json
import os
import random
import tracemalloc
import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import wingrad as wg
from wingrad.data import TextTable
from wingrad.data.tables import TextRows, is_table, read_texts

SUFFIXES = [".csv", ".tsv", ".csv.gz", ".jsonl", ".ndjson.gz", ".json", ".parquet", ".XLSX"]
TYPED = [".jsonl", ".json", ".parquet", ".xlsx"]
HEADER = ["text", "label"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(suffix, rows, header=HEADER):
    path, records = f"table{suffix}", [dict(zip(header, row, strict=True)) for row in rows]
    if suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(records), path)
    elif suffix.lower() == ".xlsx":
        workbook(data=[header, *rows]).save(path)
    else:
        opener = gzip.open if suffix.endswith(".gz") else open
        with opener(path, "wt", encoding="utf-8", newline="") as file:
            if suffix == ".json":
                json.dump(records, file, indent=2, default=str)
            elif "json" in suffix:
                file.writelines(json.dumps(x, default=str) + "\n" for x in records)
            else:
                csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",").writerows(
                    [header, *rows]
                )
    return path


def written(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def labelled(path, **options):
    table = TextTable(path, **options)
    return [(text, table.classes[target]) for text, target in table]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_texts_come_back(suffix):
    pick = random.Random(0)
    texts = ["a" + "".join(pick.choices('b é😀,;|"\u2028\t\n', k=9)) + "z" for _ in range(40)]
    rows = [(text, pick.choice(["good", "bad"])) for text in texts]
    path = saved(suffix, rows)
    assert is_table(path) and labelled(path) == rows
    assert TextTable(path)._fingerprint() == TextTable(saved(".csv", rows))._fingerprint()
    assert read_texts(path, None, None, "utf-8") is None
    assert (
        read_texts(saved(suffix, [*enumerate(texts)], ["id", "Review"]), None, None, "utf-8")
        == texts
    )


@pytest.mark.parametrize("suffix", TYPED)
@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([10, 2], ["10", "2"]),
        ([1.0, 0.1], ["1", "0.1"]),
        ([True, False], ["True", "False"]),
        ([date(2024, 2, 1), date(2023, 1, 9)], ["2024-02-01", "2023-01-09"]),
        ([" 007 ", "1.50"], ["007", "1.50"]),
    ],
)
def test_typed_values_are_spelt_as_in_a_csv_file(suffix, labels, names):
    rows = [*zip([1984, 2.5], labels, strict=True)]
    assert labelled(saved(suffix, rows)) == [*zip(["1984", "2.5"], names, strict=True)]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (pa.array([0.1, 2], pa.float32()), ["0.1", "2"]),
        (pa.array([Decimal("10.00"), Decimal("0.50")]), ["10", "0.5"]),
        (pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
        (pa.array(["é".encode(), b"a"]), ["é", "a"]),
        (pa.array([0, 61 * 10**9 + 1], pa.timestamp("ns")), ["1970-01-01", "1970-01-01 00:01:01"]),
    ],
)
def test_the_types_of_parquet(labels, names):
    photos = [{"bytes": b"\xff\xd8"}, None]
    parquet.write_table(
        pa.table({"photo": photos, "text": ["x", "y"], "label": labels}), "a.parquet"
    )
    assert labelled("a.parquet") == [*zip("xy", names, strict=True)]
    assert [row[0] for row in TextRows("a.parquet")] == ['{"bytes": "<2 bytes>"}', ""]


def test_hugging_faces_class_numbers_become_their_names():
    def save(labels):
        features = {
            "text": {"dtype": "string", "_type": "Value"},
            "tags": [{"dtype": "string", "_type": "Value"}],
            "label": {"names": ["pos", "neg"], "_type": "ClassLabel"},
        }
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"text": ["0", "1"], "label": labels}, metadata=metadata)
        parquet.write_table(table, "a.parquet")
        return "a.parquet"

    assert labelled(save([1, 0])) == [("0", "neg"), ("1", "pos")]
    with pytest.raises(wg.FileError, match="row 2: the row has no label"):
        TextTable(save([0, -1]))


@pytest.mark.parametrize(
    ("suffix", "place"),
    [(".jsonl", "line 3"), (".json", "object 3"), (".parquet", "row 3"), (".xlsx", "row 4")],
)
@pytest.mark.parametrize("null", [None, float("nan")])
def test_a_null_label_is_named_and_a_row_of_nulls_is_skipped(suffix, place, null):
    rows = [("x", 1.0), (None, None), ("y", null)]
    assert labelled(saved(suffix, rows[:2])) == [("x", "1")]
    with pytest.raises(wg.FileError, match=f"{place}: the row has no label in the column 'label'"):
        TextTable(saved(suffix, rows))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_lines_as_programs_and_editors_leave_them(name):
    content = (
        '\ufeff{"text": "a\\r\\nb\u2028", "label": 1}\r\n\r\n'
        '\ufeff {"id": [1], "label": 1.0, "text": "cut \\ud83d"} \r\n{"text": null, "label": "2"}'
    )
    assert labelled(written(name, content)) == [("a\nb\u2028", "1"), ("cut \ufffd", "1"), ("", "2")]
    assert TextRows(name).header == ["text", "label", "id"]


def test_a_workbook_as_people_lay_it_out():
    rows = [[], [None, "Reviews"], [], [None, " Text", "Label"], [None, "x", 0.1 + 0.2], []]
    rows += [[None, "label", "text"], [None, datetime(2024, 2, 1, 9), "y"]]
    book = workbook(notes=[["By Ann"]], empty=[], old=[HEADER, ["z", 1]], data=rows)
    book["old"].sheet_state = "hidden"
    book.save("a.xlsx")
    assert labelled("a.xlsx") == [("x", "0.3"), ("y", "2024-02-01 09:00:00")]
    assert list(TextRows("a.xlsx")) == [["x", "0.3"], ["y", "2024-02-01 09:00:00"]]
    book["data"]["C8"] = "#N/A"
    book["data"]["C7"], book["data"]["B7"] = "label", "text"
    book.save("a.xlsx")
    with pytest.raises(wg.FileError, match=r"missing on row 8 \('#N/A'\)"):
        TextTable("a.xlsx")


def test_several_sheets_with_texts_are_named():
    workbook(train=[HEADER, ["x", 1]], notes=[["a"]], test=[HEADER, ["y", 1]]).save("a.xlsx")
    for read in (TextTable, TextRows):
        with pytest.raises(wg.FileError, match="on the sheets 'train', 'test'; hide all but one"):
            read("a.xlsx")


def test_a_formula_gives_its_saved_value_and_one_without_is_no_silent_blank():
    with pytest.warns(UserWarning, match=r"text is empty on row 3 \(a formula"):
        TextTable(saved(".xlsx", [("x", 1), ("=A2", 2)]))
    with pytest.raises(wg.FileError, match=r"row 2: the row has no label .*\(a formula"):
        TextTable(saved(".xlsx", [("x", "=1+1")]))
    with zipfile.ZipFile("table.xlsx") as old, zipfile.ZipFile("a.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(
                name,
                old.read(name)
                .replace(b"</f>", b"</f><v>2</v>")
                .replace(b"<v />", b"")
                .replace(b"<v></v>", b""),
            )
    assert labelled("a.xlsx") == [("x", "2")]


def test_an_opendocument_spreadsheet():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    row = f"<table:table-row>{cell * 2}</table:table-row>"
    with zipfile.ZipFile("a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        content = f'<table:table table:name="a">{row * 2}</table:table>'
        archive.writestr("content.xml", content.format(*HEADER, "x", "good"))
    assert labelled("a.ods") == [("x", "good")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "x", "label": 1}\n\n{"text": "y', "line 3: this is not valid JSON"),
        ("a.json", '[\n{"text": "x"},\n]', "line 3: this is not valid JSON"),
        ("a.json", '{\n "data": []\n}', "line 1: .*or one array of such objects"),
        ("a.json", "[" * 100_000, "nesting too deep"),
        ("a.json", '[["x", 1]]', "object 1: .* is no object"),
        ("a.json", '{"text": {"0": "x"}, "label": {"0": 1}}', "'text' holds .*no single text"),
        ("a.jsonl", '{"text": "x", "label": [1, 2]}', r"line 1: .*'\[1, 2\]'.*no single label"),
        (
            "a.jsonl",
            '{"text": "x", "label": 1}\n{"body": "y", "label": 1}',
            "line 2: .*lacks .*'text'",
        ),
        ("a.jsonl", '{"a": "x", "b": 1}', "no text column among its headers 'a', 'b'; rename"),
        ("a.jsonl", b"{}\n" * 9000 + b'{"text": "\xe9"}', "line 9001 has the byte 0xe9"),
        ("a.jsonl", "\n", "is empty"),
        ("a.csv", '{"text": "x", "label": 1}', r"is JSON; end its name in \.jsonl"),
        ("a.csv.gz", gzip.compress(b"text,label\nx,y\n")[:-9], "cannot unpack"),
        ("a.parquet", b"PAR1\x15\0\0", "cannot read a.parquet as Parquet: .*cut short"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("a.xlsx", "text,label\nx,y\n", "cannot read a.xlsx as a workbook"),
        ("a.xls", "<html><table>", "is a web page"),
        ("a.xlsx", None, "cannot read the table a.xlsx: No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_explained(name, content, message):
    with pytest.raises(wg.FileError, match=message):
        TextTable(name if content is None else written(name, content))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_row_without_a_text_stays_a_row(suffix):
    rows = TextRows(saved(suffix, [(1, "a\r\nb"), (2, None), (3, "c")], ["id", "Satz"]), "satz")
    assert (rows.header, rows.text_at, rows.count) == (["id", "Satz"], 1, 3)
    assert list(rows) == [["1", "a\nb"], ["2", ""], ["3", "c"]]
    rows = TextRows(saved(suffix, [["a, b"], [None], ["text"]], ["text"]))
    assert (rows.count, list(rows)) == (3, [["a, b"], [""], ["text"]])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", '\ufeffa, "b"\r\n\r\nc\n', [["text"], ['a, "b"'], [""], ["c"]]),
        ("a.txt", "label\ttext\nx\ta\n", [["label", "text"], ["x", "a"]]),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb"\n', [["id", "text"], ["1", '"a'], ["2", 'b"']]),
        ("a.csv", "Mine\n\nid;text\n1\n;\n\n2;a;\n", [["id", "text"], ["1", ""], ["2", "a"]]),
        (
            "a.csv",
            "id,text\n1,a\nText,id\nb,2\nid,text\n",
            [["id", "text"], ["1", "a"], ["2", "b"]],
        ),
        ("a.jsonl", '{"id": 1}\n{"text": "a"}\n', [["id", "text"], ["1", ""], ["", "a"]]),
    ],
)
def test_rows_fit_their_header(name, content, expected):
    rows = TextRows(written(name, content))
    assert [rows.header, *rows] == expected and rows.count == len(expected) - 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a\n2,so, so\n", "line 3: the row has 3 cells"),
        ("id,text\n1,a\nid,day,text\n", "line 3: this header has the columns 'day'"),
        ("a,b\n1,2\n", "no text column .* with --text-column$"),
    ],
)
def test_a_fault_is_found_before_the_first_row_is_given(content, message):
    with pytest.raises(wg.FileError, match=message):
        TextRows(written("a.csv", content))


def test_rows_above_the_header_are_not_dropped_without_a_word():
    with pytest.warns(UserWarning, match="header is on line 2.*from line 1"):
        assert list(TextRows(written("a.csv", "Topic,films\nid,text\n1,a\n"))) == [["1", "a"]]


def test_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, b"text,label\nx,y\n")
    os.close(writing)
    with open(reading):
        assert labelled(f"/dev/fd/{reading}") == [("x", "y")]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_rows_take_little_of_the_memory_of_their_file(suffix):
    pick = random.Random(0)
    count = 30_000 if suffix == ".parquet" else 12_000  # pyarrow holds 7 MB of any file
    path = saved(suffix, [(pick.randbytes(500).hex(), "a") for _ in range(count)])
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        in_arrow = max(pa.total_allocated_bytes() - before for _ in TextRows(path))
        assert in_arrow + tracemalloc.get_traced_memory()[1] < os.path.getsize(path) / 2
    finally:
        tracemalloc.stop()

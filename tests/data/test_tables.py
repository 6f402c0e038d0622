import csv
import gzip
import io
import zipfile
from pathlib import Path

import pytest

import wingrad as wg
from wingrad import data

POLARITY = Path(__file__).resolve().parents[3] / "shared" / "data" / "polarity"


@pytest.fixture
def table(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return data.TextTable(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"so, so",bad\ncafé,good\n',
        '\ufeff"text","label"\r\n"so, so",bad\r\ncafé,good',
        'text,label\r"so, so",bad\rcafé,good\r',
        "Text;LABEL\nso, so;bad\ncafé;good\n",
        "label\ttext\nbad\tso, so\ngood\tcafé\n",
        '\ntext,label\n\n"so, so",bad\n,\n  \ncafé,good\n,,\n',
        'id, Sentence , Sentiment\n1, "so, so", bad \n2, café, good\n',
        "sep=;\nMy reviews, 2024\n\ntext;label;\nso, so;bad;\ncafé;good\n",
        'review,class,text,label\nx,y,"so, so",bad\nreview,class,text,label\nx,y,café,good\n',
        '\ufefftext,label\r\n"so, so",bad\r\n\ufefftext,label\r\ncafé,good\r\n',
        '\ufeff"text","label"\n"so, so","bad"\n\ufeff"text","label"\n"café","good"\n',
        'text,label\n"so, so",bad\nLabel, Text\ngood,café\n',
        'text,label,id\n"so, so",bad,1\ntext,label,source\ncafé,good,web\n',
        'text,label\n"so, so",bad\nreview,sentiment\ncafé,good\n',
        'text,label\n"so, so",bad\n\ufefftext,label,id\ncafé,good,1\n',
        'text,label\n"so, so",bad\nid,text,label\n1,café,good\n',
        'text,label\n"so, so",bad\nid,source,Topic,Tweet\n1,web,good,café\n',
        'id,day,text,label\n1,2,"so, so",bad\nreview,sentiment\ncafé,good\ntext,label\n',
        'text,label\n"so, so",bad\ntext,label,note\ncafé,good\n',
        "\ufefflabel;text\nbad;so, so\n\ufeffgood;café\n",
    ],
)
def test_ordinary_tables_read_alike(table, content):
    dataset = table(content)
    assert list(dataset) == [("so, so", 0), ("café", 1)] and dataset.classes == ["bad", "good"]


@pytest.mark.parametrize("encoding", ["utf-16", "UTF32"])
@pytest.mark.parametrize(("bom", "order"), [("", "le"), ("\ufeff", "le"), ("\ufeff", "be")])
def test_wide_encodings_need_no_bom(table, encoding, bom, order):
    content = f"{bom}text,label\r\ncafé 🙂,good".encode(f"utf-{encoding[-2:]}-{order}")
    assert table(content, encoding=encoding).texts == ["café 🙂"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_cells_keep_their_breaks_and_quotes(table, delimiter):
    content = 'text,label\r\n"one\r\n\r\n""two""",a\r\nNA,None\r\n'.replace(",", delimiter)
    dataset = table(content)
    assert (dataset.texts, dataset.classes) == (['one\n\n"two"', "NA"], ["None", "a"])


@pytest.mark.parametrize("texts", [['"an open quote', 'five foot 2"'], ['"Up" is fine', "b"]])
def test_bare_quotes_in_a_tsv_file_are_text(table, texts):
    assert table("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)).texts == texts


def test_a_long_text_is_read_whole(table):
    limit = csv.field_size_limit()
    assert table(f"text,label\n{'x' * 200_000},a").texts == ["x" * 200_000]
    assert csv.field_size_limit() == limit


def test_labels_are_trimmed_and_numbers_sort_by_value(table):
    dataset = table("text,label\na,10\nb, 2\nc,2\u00a0\nd,-1\n")
    assert (dataset.classes, dataset.targets) == (["-1", "2", "10"], [2, 1, 1, 0])


@pytest.mark.parametrize(
    "labels", ["bad good Good", "bad good good.", "a b \uff42", "0 1 1.0", "0 1 ?"]
)
def test_a_label_that_looks_like_a_slip_is_kept_with_a_warning(table, labels):
    with pytest.warns(UserWarning, match="line 4: the label .* makes a class of its own"):
        dataset = table("text,label\n" + "".join(f"x,{label}\n" for label in labels.split()))
    assert dataset.classes == sorted(labels.split())


@pytest.mark.parametrize("missing", ["#N/A", "NULL", "null", "NA", "n/a", "NaN", "#REF!", "\\N"])
def test_a_placeholder_is_a_missing_label_unless_it_is_given_as_a_class(table, missing):
    content = f"text,label\nx,good\ny,{missing}\nz,{missing}\n"
    with pytest.raises(wg.FileError, match=r"label is missing on line 3 \(.*\), 4 "):
        table(content)
    assert table(content, classes=[missing, "good"]).targets == [1, 0, 0]
    assert table(content, literal_labels=[missing]).classes == sorted([missing, "good"])


@pytest.mark.parametrize(
    "rows",
    [
        "comment,topic,web text,topic,web fine,topic,web",
        "a,target,tweet b,other,tweet",
        "a,target,tweet b,target,review",
        "text,a,web sticker,label,web tag,label,web",
    ],
)
def test_a_row_with_the_words_of_a_header_is_a_row(table, rows):
    dataset = table("\n".join(["text,label,source", *rows.split()]))
    found = [[text, dataset.classes[target]] for text, target in dataset]
    assert found == [row.split(",")[:2] for row in rows.split()]


def test_joined_tsv_files_of_other_widths_keep_their_bare_quotes(table):
    assert table('text\tlabel\n"a\tx\nid\ttext\tlabel\n1\tb"\ty\n').texts == ['"a', 'b"']


def test_rows_above_the_header_are_not_dropped_without_a_word(table):
    with pytest.warns(UserWarning, match="header is on line 3.*from line 1"):
        assert len(table("a,x\nb,y\ntext,label\nz,x\n")) == 1


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped("xl/workbook.xml", "<workbook/>"), "an Excel workbook"),
        (zipped("mimetype", "application/vnd.oasis.opendocument.spreadsheet"), "an OpenDocument"),
        (zipped("a.csv", "text,label\nx,y\n"), "a ZIP archive.*unpack"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16), "an old Excel"),
        (b"PAR1\x15\x04\x15\0PAR1", "a Parquet table"),
        (gzip.compress(b"text,label\nx,y\n", mtime=0), "a gzip archive.*unpack"),
        (b'{"text": "x", "label": "y"}\n' * 2, "JSON"),
    ],
    ids=["xlsx", "ods", "zip", "xls", "parquet", "gz", "jsonl"],
)
def test_another_format_is_named_and_no_encoding_is_blamed(table, content, cause, encoding):
    with pytest.raises(wg.FileError, match=f"table.csv is {cause}") as caught:
        table(content, encoding=encoding)
    assert "--encoding" not in str(caught.value)


def test_the_fingerprint_follows_the_rows_and_not_their_spelling(table):
    first = table("text,label\na,x\nb,y\n")._fingerprint()
    assert first == table("Label;Text\r\nx;a\r\ny;b")._fingerprint()
    assert first != table("text,label\na,y\nb,x\n")._fingerprint()


def test_columns_and_classes_can_be_given(table):
    dataset = table("Satz;Art\na;y\n", text_column="satz", label_column="Art", classes=["z", "y"])
    assert list(dataset) == [("a", 1)]


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "so… on"), ("latin-1", "so\x85 on")])
def test_byte_0x85_is_no_line_break(table, encoding, text):
    assert table(b"text,label\nso\x85 on,a\n", encoding=encoding).texts == [text]


@pytest.mark.skipif(not POLARITY.is_dir(), reason="needs the polarity sentences")
def test_polarity_has_5331_sentences_a_class(table):
    rows = [
        line + b"\t" + path.suffix.encode()
        for path in sorted(POLARITY.glob("*polarity*"))
        for line in path.read_bytes().splitlines()
    ]
    targets = table(b"\n".join([b"text\tlabel", *rows]), encoding="cp1252").targets
    assert (targets.count(0), targets.count(1)) == (5331, 5331)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a;b\nx;y\n", {}, "no text column .*'a', 'b'.*--text-column and --label-column.*text_col"),
        ("text,label\nx,y\n", {"label_column": "kind"}, "no column 'kind'"),
        ("text,class,topic\nx,y,z\n", {}, "more than one label column"),
        ("text,label\nx,y\n", {"label_column": "text"}, "both text and label"),
        (b"text,label\ncaf\xe9,a\n", {}, "line 2 has the byte 0xe9.*--encoding"),
        ("text,label\nx,y\n".encode("utf-16"), {}, "is UTF-16 text.*--encoding utf-16"),
        ("text,label\nx,y\ufefftext,label\nz,y\n", {}, "line 2: the header follows the row"),
        ("text,label\nx,y\n".encode("utf-16-le"), {}, "--encoding"),
        ("text,label\nx,y\n", {"encoding": "klingon"}, "no encoding 'klingon'"),
        ('text,label\n"x\ny",a\n\nz, \n', {}, "line 5: the row has no label"),
        ("text,label\nx,a\nz\n", {}, "line 3: the row has no label"),
        ("text,label\nso, so,a\n", {}, "line 2: the row has 3 cells"),
        ('label,text\na,x\nb,"open\nc,y\n', {}, "line 3: the row's quotes"),
        ("text,label\nx,c\n", {"classes": ["a"]}, "line 2: the label 'c' is none of .*'a'"),
        ("text,label\na,x\nphrase,label\nb,y\n", {}, "no text column .*'phrase'.* on line 3"),
        ("text,stars\na,1\ntext,label\nb,y\n", {"label_column": "stars"}, "'stars' .* on line 3"),
        ("text,label\na,x\ntext;label\nb;y\n", {}, "line 3: this header has ';'"),
        (",text,label\n0,a,x,text,label\n0,b,y\n", {}, "line 2: the header follows the row"),
        ("text,label\na,xid,text,label\n0,b,y\n", {}, "line 2: the header follows the row"),
        ("text,label\na,NA\n", {"literal_labels": "NA"}, "must be a list"),
        ("text,label\n", {}, "no rows"),
        ("text,label\n,a\n ,b\n", {}, "text column of .* is empty"),
        ("\n", {}, "is empty"),
    ],
)
def test_faults_are_explained(table, content, options, message):
    with pytest.raises(wg.WingradError, match=message):
        table(content, **options)

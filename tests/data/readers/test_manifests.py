import codecs
import csv
import io
import json
from contextlib import suppress

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenor.data.readers.inputs import read_input
from tenor.system.errors import TenorError

HEADER = ["id", "text", "label", "split", "video", "Note"]
ROWS = [
    ["0001", "Très déçu, c'est « nul »; vraiment", "-1.5", "train", "clips/a.mp4", "x"],
    ["-3g5yACwYnA", "NA", "0.25", "valid", "clips/b.mp4", "007"],
    ["1e5", 'Two\nlines, and a "quote"', "2", "test", "", "1,5"],
    ["4", "null", "", "train", "", "x"],
]


def table(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def read(tmp_path, content, name="m.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_input(tmp_path / name, **options)


def with_cells(column, change):
    return [[change(cell) if index == column else cell for index, cell in enumerate(row)] for row in ROWS]


def assert_clean(store, tmp_path):
    assert store.samples.to_dict(as_series=False) == {
        "id": ["0001", "-3g5yACwYnA", "1e5", "4"],
        "text": [row[1] for row in ROWS],
        "label": [-1.5, 0.25, 2.0, None],
        "split": ["train", "valid", "test", "train"],
        "video": [str(tmp_path / "clips/a.mp4"), str(tmp_path / "clips/b.mp4"), None, None],
        "Note": ["x", "007", "1,5", "x"],
    }


SAVED = {
    "clean": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "decimal commas": table(with_cells(2, lambda cell: cell.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": table(with_cells(2, lambda cell: cell.replace(".", ","))),
    "typographic minus": table(with_cells(2, lambda cell: cell.replace("-", "−"))),
    "byte-order mark": codecs.BOM_UTF8 + table().encode(),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "windows-1252": table().encode("cp1252"),
    "crlf": table().replace("\n", "\r\n"),
    "header case and spaces": table(header=[" ID", "Text ", " LABEL ", "Split", "Video", " Note"]),
    "title": "Survey of text and video, March\n\n" + table(),
    "excel's separator line": "sep=;\n" + table(delimiter=";"),
    "empty rows": table([[], ROWS[0], [""] * 6, *ROWS[1:], [" "], []]),
    "trailing separators": table([[*row, "", ""] for row in ROWS], [*HEADER, "", ""]),
    "backslashes": table(with_cells(4, lambda cell: cell.replace("/", "\\"))),
    "dev": table(with_cells(3, lambda cell: cell.replace("valid", "dev").upper())),
    "val": table(with_cells(3, lambda cell: cell.replace("valid", " val "))),
    "full-width": table(with_cells(2, lambda cell: cell.replace("2", "２"))).replace("train", "ｔｒａｉｎ."),
    "all quoted": table(quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_equal_the_clean_one(tmp_path, form):
    assert_clean(read(tmp_path, SAVED[form]), tmp_path)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-8", "utf-16"])
@pytest.mark.parametrize("texts", [["我不想嫁给李茶"], ["很好", "太差了！"]])
def test_short_chinese_files(tmp_path, encoding, texts):
    assert read(tmp_path, "\n".join(["text", *texts]).encode(encoding)).texts == texts


@pytest.mark.parametrize("text", ["café", "It’s “fine” – really", "Größe", "mañana £5"])
def test_one_windows_character_far_into_a_file(tmp_path, text):
    assert read(tmp_path, ("text\n" + "plain words\n" * 30_000 + text).encode("cp1252")).texts[-1] == text


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet()
    for row in [["Results"], [], HEADER, *with_cells(2, lambda cell: float(cell) if cell else None)]:
        sheet.append(row)
    sheet["A7"] = 4
    book.save(tmp_path / "m.xlsx")
    assert_clean(read_input(tmp_path / "m.xlsx"), tmp_path)


def test_json_lines_parquet_and_frames(tmp_path, monkeypatch):
    records = [dict(zip(HEADER, row, strict=True)) for row in with_cells(2, lambda cell: float(cell) if cell else None)]
    assert_clean(read(tmp_path, "\n\n".join(map(json.dumps, records)), "m.jsonl"), tmp_path)
    pl.DataFrame(records).write_parquet(tmp_path / "m.parquet")
    assert_clean(read_input(tmp_path / "m.parquet"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for frame in (
        records,
        pd.DataFrame(records),
        pl.DataFrame(records),
        pl.DataFrame(records).to_dict(as_series=False),
    ):
        assert_clean(read_input(frame), tmp_path)


def test_label_words_in_any_case(tmp_path):
    store = read(tmp_path, "text,label\na, Positive \nb,NEUTRAL\nc,negative\n")
    assert (store.labels.tolist(), store.labels_are_classes, store.ids) == ([1, 0, -1], True, ["1", "2", "3"])


def test_one_column_keeps_its_commas(tmp_path):
    assert read(tmp_path, 'text\nGood, very good\n"Bad, sadly"\n').texts == ["Good, very good", "Bad, sadly"]


@pytest.mark.parametrize("typed", ["1,200.5", "1.200,5", "1 200,5", "1\xa0200.5", "20:00.5"])
def test_thousands_that_cannot_be_decimals(tmp_path, typed):
    assert read(tmp_path, f"video;end\na.mp4;{typed}\n").samples["end"].to_list() == [1200.5]


def test_times_as_seconds_or_clock(tmp_path):
    samples = read(tmp_path, "video;start;end\na.mp4;1,5;1:02\na.mp4;1:00:03.5;\n").samples
    assert samples.select("start", "end").rows() == [(1.5, 62.0), (3603.5, None)]


@pytest.mark.parametrize("header", ["video_id,clip_id,text,label,label_T,label_A,label_V,annotation,mode\n", ""])
def test_mmsas_label_file_and_raw_folder(tmp_path, header):
    (tmp_path / "Raw").mkdir()
    read(tmp_path, header + "video_0001,0001,好,0.2,,,,Positive,valid\n", "label.csv")
    row = read_input(tmp_path).samples.select("id", "group", "split", "video").row(0)
    assert row == ("video_0001$_$0001", "video_0001", "valid", str(tmp_path / "Raw/video_0001/0001.mp4"))


def test_other_column_names_are_suggested_and_mapped(tmp_path, cli):
    store = read(
        tmp_path,
        "Stars,Review Body,label\n5,Rather a long opinion,x\n",
        renames={"text": "review body", "label": "Stars"},
    )
    assert (store.texts, store.labels.tolist()) == (["Rather a long opinion"], [5])
    (tmp_path / "m.csv").write_text("id,Stars,Review Body\n1,5,Rather a long opinion\n")
    status, _, notices = cli("extract", "m.csv", "--out", "store")
    assert status == 2
    assert "--column 'text=Review Body'" in notices


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "m.csv is empty"),
        ("text,label\n", "no rows"),
        ("text,label\nok,1\nHello, world,1\n", "m.csv, row 3: 3 cells under 2 column names"),
        ('text,label\n"a\nb",1\nok,great\n', "m.csv, row 4: 'great' in the column 'label' is not a number"),
        ("text,label\na,positive\nb,1\n", "row 3: the label '1' is not negative, neutral or positive"),
        ("text,label\na,neutral\nb,Joy\nc,anger\nd,joy\n", "include joy, anger. Tenor learns and measures sentiment"),
        ('text,label\nok,1\n"never closed,1\nok,2\n', "row 3: unexpected end of data"),
        ('text,label\na,"1,234"\nb,0.5\n', "row 2: the comma in '1,234'"),
        ("text,Text\na,b\n", "two columns named 'text'"),
        ("video,start,end\na.mp4,5,2\n", "row 2: 'end' must be later"),
        ("text,label\na,inf\n", "row 2: the label is infinite"),
    ],
)
def test_ambiguous_files_name_the_row_and_the_cause(tmp_path, content, message):
    with pytest.raises(TenorError, match=message):
        read(tmp_path, content)


CELLS = st.text(st.sampled_from('ab é中😀,;\t"\n=\\#'), min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(CELLS, min_size=1, max_size=6), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_any_text_survives_any_dialect(tmp_path_factory, texts, delimiter, encoding):
    content = table([[text, "1"] for text in texts], ["text", "label"], delimiter=delimiter).encode(encoding)
    assert read(tmp_path_factory.mktemp("table"), content).texts == texts


@given(
    st.sampled_from(list(SAVED.values())),
    st.data(),
    st.sampled_from(["m.csv", "m.jsonl", "m.xlsx", "m.parquet", "m.pkl"]),
)
def test_damaged_files_give_a_table_or_a_message(tmp_path_factory, content, data, name):
    damaged = bytearray(content.encode() if isinstance(content, str) else content)
    for position, byte in data.draw(
        st.lists(st.tuples(st.integers(0, len(damaged) - 1), st.integers(0, 255)), max_size=6)
    ):
        damaged[position] = byte
    with suppress(TenorError):
        assert len(read(tmp_path_factory.mktemp("table"), bytes(damaged), name)) > 0

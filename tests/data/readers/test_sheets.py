"""Feedback sheets as people keep them."""

import datetime
import io
import json
import logging
import os
import sys
import zipfile

import openpyxl
import pytest
import xlsxwriter

from tenor.data.readers.inputs import Reader, read_input
from tenor.data.readers.manifest import manifest_columns
from tenor.data.readers.tables import read_table
from tenor.data.readers.uploads import sheets_of, uploaded_store, uploaded_table
from tenor.system.errors import TenorError


@pytest.fixture
def saved(tmp_path):
    def save(content, name="m.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "m.xlsx")
        return tmp_path / "m.xlsx"

    return save


@pytest.fixture
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tenor"), "propagate", True)
    caplog.set_level(logging.INFO, "tenor")
    return caplog


@pytest.mark.parametrize("channel", ["text", "audio, video", "id"])
@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_cell_that_says_text_does_not_make_its_row_the_header(saved, channel, separator):
    rows = [["Who", "Said", "Via"], ["Ann", "Fine", "mail"], ["Bo", "Poor, slow", channel], ["Cy", "Superb", "mail"]]
    path = saved("\n".join(map(separator.join, rows)))
    with pytest.raises(TenorError, match="it has Who, Said, Via"):
        read_input(path)
    assert read_input(path, renames={"text": "Said"}).texts == ["Fine", "Poor, slow", "Superb"]


@pytest.mark.parametrize(
    "content",
    [
        ",text\n0,a\n1,b\n",
        "Survey\n\ntext\na\nb\n",
        "Survey,,\nExported,March,\nid,text,x\n1,a,2\n2,b,3\n",
        "sep=,\n# Exported: March\ntext\na\nb\n",
        "```csv\nid,text\n1,a\n2,b\n```\n",
        "text,\na,a note\nb,another\n",
        "text,stars\na,4\nb,5\nTotal,9\n",
        "text,note\na,frame confidence success\nb,x\n",
    ],
)
def test_titles_totals_and_nameless_columns(saved, content):
    assert read_input(saved(content)).texts == ["a", "b"]


def test_what_is_left_out_is_said(saved, notices):
    read_input(saved("My survey\nid,text,stars\n1,a,4\nTotal,,4\n"))
    assert "My survey" in notices.text
    assert "row 4" in notices.text


def test_columns_are_joined_or_set_aside(saved):
    path = saved("Title,Body,label,C++\nSlow,It hangs,bug,x\n,Thanks,other,y\n")
    assert read_input(path, renames={"text": "Title+body", "label": ""}).texts == ["Slow\n\nIt hangs", "Thanks"]
    assert read_input(path, renames={"text": "C++", "label": ""}).texts == ["x", "y"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Курьер опоздал на два часа и даже не извинился."),
        ("big5", "這家餐廳的菜很好吃，下次還會再來。"),
        ("cp949", "배송이 너무 느리고 포장도 엉망이었습니다."),
        ("gb18030", "这个产品质量很好，我非常满意。"),
        ("shift_jis", "配達がとても遅くて残念でした。"),
        ("cp1250", "Zamówienie przyszło późno, a paczka była zniszczona"),
        ("cp1252", "We can’t log in and it’s annoying"),
        ("cp1252", "Die Qualität lässt zu wünschen übrig"),
    ],
)
@pytest.mark.parametrize("english_rows", [0, 3000])
def test_legacy_encodings_even_in_a_mostly_english_file(saved, encoding, text, english_rows):
    content = "id;text\n" + "1;The parcel came on time\n" * english_rows + f"2;{text}\n"
    assert read_input(saved(content.encode(encoding))).texts[-1] == text


def test_an_encoding_in_doubt_must_be_named(saved):
    path = saved("text\n최악\n".encode("cp949"))
    with pytest.raises(TenorError, match="encoding="):
        read_input(path)
    assert Reader(encoding="cp949").read(path).texts == ["최악"]
    for wrong in ("utf-8", "klingon", "hex"):
        with pytest.raises(TenorError, match=wrong):
            Reader(encoding=wrong).read(path)


ROWS = [{"id": 1, "text": "a"}, {"id": 2, "text": "b"}]
FORMS = {
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"count": 2, "results": ROWS}),
    "pandas.json": json.dumps({"text": {"0": "a", "1": "b"}}),
    "strings.json": '["a", "b"]',
    "pages.json": json.dumps(ROWS[:1]) + json.dumps(ROWS[1:]),
    "lines.jsonl": "\r\n".join(map(json.dumps, ROWS)),
    "lines.txt": "a\r\n\r\nb",
    "unicode_text.txt": "id\ttext\n1\ta\n2\tb\n",
    "table.csv": "id,text\n1,a\n2,b\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_as_a_file_and_through_a_pipe(saved, name, monkeypatch):
    assert read_input(saved(FORMS[name], name)).texts == ["a", "b"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[name].encode("utf-16"))))
    assert read_input("-").texts == ["a", "b"]


def test_a_text_files_lines_are_whole_whatever_they_hold(saved):
    lines = ["Great audio, video, everything", '"Fine", she said', "[sic] poor; slow, rude, late"]
    assert read_input(saved("\n".join(lines), "m.txt")).texts == lines


def test_json_keeps_ids_as_typed_and_survives_half_an_emoji(saved):
    store = read_input(saved('{"id": 1.10, "text": "Awful \\ud83d"}\n{"id": "b", "text": 5}', "m.jsonl"))
    assert (store.ids, store.texts) == (["1.10", "b"], ["Awful \ufffd", "5"])


@pytest.mark.parametrize(("content", "row"), [('[{"text": "a"},\n{"text": "b"}', 2), ('{"text": "a"}\n\n{text}', 3)])
def test_broken_json_names_its_row(saved, content, row):
    with pytest.raises(TenorError, match=f"row {row}"):
        read_input(saved(content, "m.json"))


def test_the_sheet_that_is_read_is_named_and_can_be_chosen(workbook, notices):
    path = workbook(Jan=[["text"], ["a"]], Feb=[["text"], ["b"]])
    assert read_input(path).texts == ["a"]
    assert "Feb" in notices.text
    assert [Reader(sheet=sheet).read(path).texts for sheet in ("feb", "2")] == [["b"], ["b"]]
    with pytest.raises(TenorError, match="Jan, Feb"):
        Reader(sheet="March").read(path)
    assert sheets_of(path) == ["Jan", "Feb"]


def test_a_workbooks_numbers_dates_and_times(workbook):
    day, times = datetime.date(2024, 3, 1), [datetime.time(0, 1, 30, 500_000), datetime.timedelta(hours=25)]
    path = workbook(
        Data=[["video", "start", "end", "day", "share", "n", "mixed"], ["a.mp4", *times, day, 1 / 3, 7, "NA"]]
    )
    assert read_input(path).samples.select("start", "end").row(0) == (90.5, 90_000.0)
    assert read_table(path, manifest_columns()).typed.row(0)[3:] == (day, pytest.approx(1 / 3, abs=1e-15), 7, "NA")


def test_a_stray_cell_matters_only_on_the_sheet_that_is_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "m.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", "a"])
        notes = book.add_worksheet("Notes")
        notes.write("A1", "x")
        notes.write("XFD1048576", "x")
    assert read_input(tmp_path / "m.xlsx").texts == ["a"]
    with pytest.raises(TenorError, match="past the limit"):
        Reader(sheet="Notes").read(tmp_path / "m.xlsx")


def test_small_workbooks_that_expand_hugely_are_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "shared.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", *["long " * 6000] * 4000])
    with zipfile.ZipFile(tmp_path / "zeros.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(80 << 20))
    cell = '<t:table-cell o:value-type="float" o:value="1" t:number-columns-repeated="16000"/>'
    with zipfile.ZipFile(tmp_path / "repeats.ods", "w") as archive:
        row = f'<t:table-row t:number-rows-repeated="1000000">{cell}</t:table-row>'
        archive.writestr("content.xml", f'<t:table xmlns:t="t" xmlns:o="o">{row}</t:table>')
    for name in ("shared.xlsx", "zeros.xlsx", "repeats.ods"):
        with pytest.raises(TenorError, match="limit"):
            read_input(tmp_path / name)


def test_an_uploads_cells_never_name_a_file(saved, tmp_path):
    (tmp_path / "Raw").mkdir()
    table = uploaded_table(saved("video_id;clip_id;Said;audio\nv;1;Fine;/etc/hostname\n"), {"text": "Said"})
    assert (table.delimiter, table.typed.columns) == (";", ["video_id", "clip_id", "Said", "audio"])
    assert not {"audio", "video", "image"} & set(uploaded_store(table).samples.columns)


def test_a_folders_links_and_odd_names(tmp_path):
    for name in ("set/a.wav", "elsewhere/b.wav", os.fsdecode(b"set/caf\xe9.wav")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(name))
    for link, target in {"linked": "../elsewhere", "loop": ".", "gone.wav": "nowhere"}.items():
        (tmp_path / "set" / link).symlink_to(target)
    store = read_input(tmp_path / "set")
    assert store.ids == ["a.wav", "caf\\xe9.wav", "gone.wav", "linked/b.wav"]
    with open(store.samples["audio"][1], "rb") as file:
        assert file.read() == b"set/caf\xe9.wav"

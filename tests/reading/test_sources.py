"""From bytes to tables: encodings, formats, limits, and files without a header."""

import gzip
import json
import uuid
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import graphkt as kt
from graphkt.reading.document import Document
from graphkt.reading.formats import delimited, downcast, excel, streams
from graphkt.reading.options import ReadOptions

FILES = Path(__file__).parent / "files"
HEADER = "student,question,correct,skills\n"
ANSWERS = pd.DataFrame({"student": ["a", "a", "b"], "question": list("pqp"), "correct": [1, 0, 1]})


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="answers.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def small_blocks(monkeypatch):
    """Treat every file as a large one, which is read in several batches and downcast."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(downcast, "LARGE_BYTES", 0)


def write_workbook(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, value in cells.items():
        book.active[address] = value
    book.save(path)
    return path


def get_triples(log):
    return log.to_frame(["student", "question", "correct"]).to_numpy().tolist()


@pytest.mark.parametrize("ascii_row_count", [0, 2000])
@pytest.mark.parametrize(
    ("encoding", "skills"),
    [
        *((name, ["3 × 4", "√x"]) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
        ("cp1252", ["é"]),
        ("cp1252", ["3 × 4", "“Größe” – €"]),
    ],
)
def test_encoding_is_detected_in_any_block(
    write_file, small_blocks, encoding, skills, ascii_row_count
):
    ascii_rows = "".join(f"s{n},p{n % 7},1,\n" for n in range(ascii_row_count))
    path = write_file(f"{HEADER}{ascii_rows}a,q,1,{';'.join(skills)}".encode(encoding))
    assert list(kt.read_log(path).catalog.skills) == skills


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_transcoded_text_is_read_across_blocks(write_file, small_blocks, encoding):
    rows = "".join(f"{'x' if n % 70 else 'é'}{n},q,1,{'s' * 40}\n" for n in range(1000))
    assert kt.read_log(write_file((HEADER + rows).encode(encoding))).num_students == 1000


@pytest.mark.parametrize("encoding", ["utf_8_sig", "UTF8", "utf-8"])
def test_encoding_accepts_codec_aliases(write_file, encoding):
    path = write_file(f"{HEADER}é,q,1,x\n".encode("utf-8-sig"))
    assert list(kt.read_log(path, encoding=encoding).students) == ["é"]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "Иван"), ("gbk", "张三"), ("cp932", "山田太郎"), ("utf-32", "é")],
)
def test_non_latin_encodings_require_an_option(write_file, encoding, name):
    path = write_file(f"{HEADER}{name},q,1,x\n".encode(encoding))
    with pytest.raises(kt.DataError, match="encoding="):
        kt.read_log(path)
    assert list(kt.read_log(path, encoding=encoding).students) == [name]


def test_text_in_another_than_the_named_encoding_is_rejected(write_file):
    with pytest.raises(kt.DataError, match="not text in utf-8"):
        kt.read_log(write_file(f"{HEADER}é,q,1,x\n".encode("cp1252")), encoding="utf-8")


def test_document_detects_separator_despite_title_and_decimal_commas(write_file):
    text = (
        'Class 7b, spring, part 1\n\nWho;"Add\nthese";Q2\nAna;0,5;1,0\nBo, Jr;1,0;0,5\nCy;1,0;0,0\n'
    )
    document = Document(write_file(text), ReadOptions())
    assert document.separator == ";"
    assert document.find_header("who") == ["Who", "Add\nthese", "Q2"]
    assert list(document.iter_rows())[-1] == ["Cy", "1,0", "0,0"]
    table = document.read_table()
    assert table.header == ["Who", "Add\nthese", "Q2"]
    assert table.describe_row(0).endswith("line 5")


def test_workbook_rows_are_returned_without_header_detection(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [["Title"], [], ["x", "x", 1.0], [1, None, 0.5]])
    rows = [["Title", "", ""], ["", "", ""], ["x", "x", "1"], ["1", "", "0.5"]]
    document = Document(path, ReadOptions())
    assert document.first_rows == list(document.iter_rows()) == rows


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
def test_json_array_is_read_as_a_table(write_file, name):
    path = write_file(json.dumps(ANSWERS.to_dict("records"), indent=1), name)
    assert get_triples(kt.read_log(path)) == ANSWERS.to_numpy().tolist()


def test_invalid_json_error_names_its_line(write_file):
    with pytest.raises(kt.DataError, match="line 3: this is not JSON"):
        kt.read_log(write_file('{"student": 1}\n\n{"student": oops}\n', "a.jsonl"))


@pytest.mark.filterwarnings("error")
def test_workbook_that_starts_at_midnight_keeps_its_times(tmp_path):
    times = [datetime(2024, 3, 1), datetime(2024, 3, 1, 9, 30), datetime(2024, 3, 2, 8)]
    rows = [[*ANSWERS, "timestamp"], *ANSWERS.assign(timestamp=times).to_numpy().tolist()]
    log = kt.read_log(write_workbook(tmp_path / "a.xlsx", rows))
    assert log.to_frame()["timestamp"].tolist() == times


def test_uuids_intervals_and_periods_are_text(tmp_path):
    ids = [uuid.UUID(int=n) for n in (1, 1, 2)]
    frame = ANSWERS.assign(
        student=ids,
        band=pd.cut([1, 5, 9], [0, 5, 10]),
        month=pd.period_range("2024-01", periods=3, freq="M"),
    )
    frame.assign(band=frame["band"].astype("interval")).to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        result = kt.read_log(source).to_frame()
        assert result["student"].tolist() == list(map(str, ids))
        assert result["band"].tolist() == ["(0, 5]", "(0, 5]", "(5, 10]"]
        assert result["month"].tolist() == ["2024-01", "2024-02", "2024-03"]


def test_parquet_directory_is_read_as_one_table(tmp_path):
    frame = ANSWERS.assign(order_id=[2, 1, 3], part=[1, 2, 2])
    frame.to_parquet(tmp_path / "answers", partition_cols=["student", "part"])
    (tmp_path / "answers" / "_SUCCESS").touch()
    log = kt.read_log(tmp_path / "answers", order="order_id")
    assert get_triples(log) == [["a", "q", 0], ["a", "p", 1], ["b", "p", 1]]


def test_gzip_over_the_size_limit_is_rejected_early(write_file):
    part = gzip.compress(b"a,q,1,x\n" * 1_250_000)
    path = write_file(gzip.compress(HEADER.encode()) + part * 2000, "a.csv.gz")
    with pytest.raises(kt.DataError, match=r"expands to about \d\d GB, and a file may have 16 GB"):
        kt.read_log(path)


def test_size_limit_applies_to_every_format(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BYTES", 15_000)
    frame = pd.concat([ANSWERS] * 1000)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet", index=False)
    frame[:300].to_excel(tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.write(tmp_path / "a.csv", "a.csv")
    for path in tmp_path.glob("a.*"):
        with pytest.raises(kt.DataError, match="a file may have"):
            kt.read_log(path)


def test_stray_cell_does_not_enlarge_a_sheet(tmp_path):
    rows = [list(ANSWERS), *ANSWERS.to_numpy().tolist()]
    path = write_workbook(tmp_path / "a.xlsx", rows, XFD5000="x")
    assert len(excel.read_sheets(path, None)["Sheet"][0]) == 4
    log = kt.read_log(path)
    assert get_triples(log) == rows[1:]
    assert "dropped 1 row with values only in columns that have no name" in log.notes


def test_sheet_over_the_cell_limit_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [list(range(100))], A1000000="x")
    with pytest.raises(kt.DataError, match="1,000,000 rows and 100 columns"):
        kt.read_log(path)


def test_downcasting_preserves_every_cell(write_file, small_blocks, monkeypatch):
    unusual_cells = ["007", "-0", "+7", "0x7", "1.0", " 7", "", "70000", "-5", str(2**63), "NA"]
    rows = [f"{n // 9},{n % 50},{n % 2}" + f",{n % 100}" * len(unusual_cells) for n in range(900)]
    rows += [f"1,2,1,{','.join(unusual_cells)}", "1,3,0"]
    names = [f"c{n}" for n in range(len(unusual_cells))]
    path = write_file("\n".join([",".join(["student", "question", "correct", *names]), *rows]))
    assert Document(path, ReadOptions()).read_table().columns["question"].type == pa.int8()
    downcast_frame = kt.read_log(path).to_frame()
    assert downcast_frame.loc[900, names[:5]].tolist() == unusual_cells[:5]
    monkeypatch.undo()
    pd.testing.assert_frame_equal(downcast_frame, kt.read_log(path).to_frame())


def test_error_in_a_large_file_names_its_line(write_file, small_blocks):
    rows = "".join(f"{n},1,1,\n" for n in range(2000))
    with pytest.raises(kt.DataError, match=r"line 2002.*'maybe'"):
        kt.read_log(write_file(f"{HEADER}{rows}1,1,maybe,\n"))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FILES.iterdir()), ids=lambda path: path.name)
def test_downcasting_preserves_the_log_of_every_layout(path, monkeypatch):
    def read_or_reject():
        try:
            return kt.read_log(path).to_frame().to_csv()
        except kt.DataError:
            return "rejected"

    small = read_or_reject()
    monkeypatch.setattr(downcast, "LARGE_BYTES", 0)
    assert read_or_reject() == small


def test_keep_selects_the_extra_columns(tmp_path):
    frame = ANSWERS.assign(topic="t", Device="phone", essay="long")
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.csv", tmp_path / "a.parquet"):
        log = kt.read_log(source, keep=["device"])
        assert log.column_names == ["student", "question", "correct", "skills", "Device"]
        assert not kt.read_log(source, keep=[]).columns
        with pytest.raises(kt.DataError, match="no column 'devise'"):
            kt.read_log(source, keep=["devise"])


def test_headerless_file_requires_column_numbers(tmp_path):
    text = FILES / "10_headerless.csv"
    book = write_workbook(tmp_path / "a.xlsx", pd.read_csv(text, header=None).to_numpy().tolist())
    for path in (text, book):
        for names in ({}, {"student": "FERN", "question": "owl_sums", "correct": "True"}):
            with pytest.raises(kt.DataError, match=r'has no header.*correct="column 4"'):
                kt.read_log(path, **names)
        log = kt.read_log(path, student="column 1", question="column 2", correct="column 4")
        assert (len(log), log.num_students, log.num_questions, log.correct.sum()) == (5, 2, 3, 3)


def test_columns_that_pandas_numbered_are_a_header(write_file):
    path = write_file(ANSWERS.set_axis(range(3), axis=1).to_csv(index=False))
    assert len(kt.read_log(path, student="0", question="1", correct="2")) == 3

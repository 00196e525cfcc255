import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import graphkt as kt

FILES = Path(__file__).parent / "files"


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="answers.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file


def count_log(log):
    return len(log), log.num_students, log.num_questions, log.num_skills, int(log.correct.sum())


def format_answers(log):
    frame = log.to_frame()
    formatted = frame["question"] + ":" + frame["correct"].astype(str)
    return formatted.groupby(frame["student"], sort=False).agg(" ".join).to_dict()


def get_skills(log):
    catalog = log.catalog
    return {
        name: set(catalog.describe_question(index)[0])
        for index, name in enumerate(catalog.questions)
    }


def has_note(log, text):
    return any(text in note for note in log.notes)


# pyKT


def test_pykt_sequences_drop_padding_and_repeats():
    log = kt.read_log(FILES / "23_pykt_sequences.csv")
    assert count_log(log) == (12, 5, 3, 3, 6)
    assert get_skills(log)["52"] == {"7", "8"}
    assert format_answers(log)["1"] == "51:1 52:0 53:1"
    assert has_note(log, "6 rows of padding")
    assert has_note(log, "2 rows that repeat an answer")


@pytest.mark.parametrize("form", ["frame", "tabs", "semicolons", "title", "parquet", "option"])
def test_pykt_file_format_does_not_change_the_answers(form, tmp_path):
    original = FILES / "23_pykt_sequences.csv"
    frame, source = pd.read_csv(original), tmp_path / "a.csv"
    frame.rename(columns=str.upper).to_csv(source, sep="\t" if form == "tabs" else ";")
    if form == "title":
        source.write_text("Our split\n\n" + original.read_text() + "\n", "utf-16")
    if form == "parquet":
        frame.to_parquet(source := tmp_path / "a.parquet")
    options = {"skill_separator": "_"} if form == "option" else {}
    log = kt.read_log(frame if form == "frame" else source, **options)
    assert (format_answers(log), get_skills(log)) == (
        format_answers(kt.read_log(original)),
        get_skills(kt.read_log(original)),
    )


def test_students_with_selects_pykt_folds():
    log = kt.read_log(FILES / "23_pykt_sequences.csv")
    train, test = log.split(log.students_with(fold=[0, 3]))
    assert (list(train.students), list(test.students)) == (["2", "3", "5"], ["1", "4"])
    assert log.students_with(question=52, correct=1) == ["3"]
    with pytest.raises(kt.DataError, match="has fold '-1'"):
        log.students_with(fold=-1)
    with pytest.raises(kt.DataError, match=r"no column 'folds'.*'fold'"):
        log.students_with(folds=0)


def test_pykt_without_is_repeat_requires_repeats():
    frame = pd.read_csv(FILES / "23_pykt_sequences.csv").drop(columns="is_repeat")
    with pytest.raises(kt.DataError, match='repeats="merge"'):
        kt.read_log(frame)
    assert count_log(kt.read_log(frame, repeats="merge")) == (12, 5, 3, 3, 6)


def test_pykt_chunk_may_start_inside_a_question(write_file):
    log = kt.read_log(
        write_file(
            "fold,uid,questions,concepts,responses,timestamps,selectmasks,is_repeat\n"
            '0,0,"4,5","0,1","1,0","1000,3000","1,1","0,0"\n'
            '0,0,"5,5","2,1","0,0","3000,9000","1,1","1,0"\n'
            '0,1,"5,-1","2,-1","1,-1","2000,-1","1,-1","1,-1"\n'
        )
    )
    assert format_answers(log) == {"0": "4:1 5:0 5:0", "1": "5:1"}
    assert get_skills(log)["5"] == {"1", "2"}
    assert log.times.tolist() == [1, 3, 9, 2]


def test_pykt_errors_locate_a_short_list_and_an_invalid_label(write_file):
    header = "fold,uid,concepts,responses\n0,0,1,1\n"
    with pytest.raises(kt.DataError, match=r"line 3: the list for skills has 2 values.* has 3"):
        kt.read_log(write_file(header + '0,1,"1,2","1,0,1"\n'))
    with pytest.raises(kt.DataError, match="line 3, answer 2"):
        kt.read_log(write_file(header + '0,1,"1,2","1,x"\n'))


@pytest.mark.parametrize("header", ["s_1,3", "('s_1',),3"])
def test_pykt_text_restores_ids_and_times(write_file, header):
    log = kt.read_log(
        write_file(
            f"{header}\nDNA,q####2,DNA\n12,12_a@@@@ b;c,12\n1,0,1\n"
            "1600000000000,1600000001000,1600000002500\n5400,8100,2300\n"
            "s2,1\nDNA\n12\n0\n1600000000000\nNA\n"
        )
    )
    assert format_answers(log) == {"s_1": "DNA:1 q_2:0 DNA:1", "s2": "DNA:0"}
    assert get_skills(log)["q_2"] == {"12", "a, b;c"}
    assert log.times[2] == 1_600_000_002.5
    np.testing.assert_array_equal(log.columns["response_time"], [5.4, 8.1, 2.3, np.nan])


def test_pykt_text_without_questions_uses_concepts(write_file):
    text = "50121,2\nNA\n7014,7015\n0,1\nNA\nNA\n"
    assert get_skills(kt.read_log(write_file(text))) == {"7014": {"7014"}, "7015": {"7015"}}
    with pytest.raises(kt.DataError, match="lines 7 to 12: the count of answers is '3'"):
        kt.read_log(write_file(text + text.replace("50121,2", "7,3")))


# Three and four lines


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ";").replace("4\n", "4;;;;\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", ", "),
        lambda text: re.sub(r"(\d+)", r'"\1"', text),
        lambda text: "Our data of 2009\n\n" + text,
    ],
)
def test_three_line_file_numbers_students_by_position(write_file, resave):
    log = kt.read_log(write_file(resave((FILES / "21_three_line.csv").read_text())))
    assert count_log(log) == (7, 2, 3, 3, 4)
    assert format_answers(log) == {
        "answers.txt/1": "7:0 7:1 8:1 9:0",
        "answers.txt/2": "8:1 8:1 7:0",
    }


def test_four_line_file_keeps_student_and_question_ids():
    log = kt.read_log(FILES / "22_four_line.csv")
    assert count_log(log) == (7, 2, 4, 3, 4)
    assert format_answers(log)["601"] == "51:0 52:1 51:1 53:0"


def test_gikt_has_skills_first_and_codes_for_answers(write_file):
    log = kt.read_log(write_file("4\n0,0,0,1\n2,3,4,5\n6,7,7,6\n3\n0,1,0\n3,5,2\n7,7,6\n"))
    assert list(format_answers(log).values()) == ["2:0 3:1 4:1 5:0", "3:1 5:1 2:0"]
    assert get_skills(log)["4"] == {"0"}


@pytest.mark.parametrize(("layout", "first"), [("akt", "1:1 2:0"), ("gikt", "7:1 8:0")])
def test_four_line_file_with_ambiguous_order_requires_layout(write_file, layout, first):
    path = write_file("4\n1,2,1,2\n7,8,8,7\n1,0,1,1\n")
    with pytest.raises(kt.DataError, match=f'layout="{layout}"'):
        kt.read_log(path)
    assert format_answers(kt.read_log(path, layout=layout))["answers.txt/1"].startswith(first)


@pytest.mark.parametrize(
    ("last", "problem"),
    [
        ("3\n7,8,9\n", "line 64: the last student has 2 of 3 lines"),
        ("3\n7,8\n1,0,1\n", "lines 64 to 66: the list for question has 2 values"),
        ("4\n7,8,9\n1,0,1\n", "lines 64 to 66: the count of answers is '4'"),
    ],
)
def test_three_line_errors_name_the_malformed_lines(write_file, last, problem):
    with pytest.raises(kt.DataError, match=problem):
        kt.read_log(write_file("3\n7,8,9\n1,0,1\n" * 21 + last))


def format_lines(rows, columns):
    return "".join(
        f"{len(student_rows)}\n"
        + "".join(",".join(student_rows[name].astype(str)) + "\n" for name in columns)
        for _, student_rows in rows.groupby("student")
    )


@pytest.fixture(scope="module")
def rows_by_skill():
    """A row for each skill of each answer. A quarter of the questions have two."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"student": np.arange(3000) // 100, "question": np.arange(3000) % 40})
    rows["correct"] = rng.integers(2, size=len(rows))
    rows["skill"] = [[q % 4] if q % 4 else [0, 9] for q in rows["question"]]
    return rows.explode("skill")


def test_four_line_skill_copies_count_once(write_file, rows_by_skill):
    path = write_file(format_lines(rows_by_skill, ["question", "skill", "correct"]))
    log = kt.read_log(path)
    assert (len(log), get_skills(log)["4"]) == (3000, {"0", "9"})
    assert has_note(log, "750 rows repeat the answer before them")
    unmerged = kt.read_log(path, repeats="attempts")
    assert len(unmerged) == 3750
    assert has_note(unmerged, "scores are too high")


@pytest.mark.parametrize(("repeats", "row_count"), [("merge", 5), ("attempts", 6)])
def test_four_line_file_with_few_copies_requires_repeats(write_file, repeats, row_count):
    path = write_file("6\n1,1,2,3,4,5\n7,8,7,7,7,7\n1,1,0,1,0,1\n")
    with pytest.raises(kt.DataError, match=f'repeats="{repeats}"'):
        kt.read_log(path)
    assert len(kt.read_log(path, repeats=repeats)) == row_count


def test_pyedmine_drops_padding_and_reads_the_q_table(write_file, tmp_path):
    np.save(tmp_path / "Q_table.npy", np.array([[1, 0], [1, 1], [0, 1]]))
    log = kt.read_log(
        write_file(
            "user_id,seq_len;question_seq,correctness_seq,mask_seq\n"
            "5\n3\n0,1,2\n1,0,1\n1,1,1\n6\n2\n2,0,0\n0,1,0\n1,1,0\n"
        )
    )
    assert format_answers(log) == {"5": "0:1 1:0 2:1", "6": "2:0 0:1"}
    assert get_skills(log) == {"0": {"0"}, "1": {"0", "1"}, "2": {"1"}}


def test_gervet_reads_skills_from_the_q_matrix(write_file, tmp_path):
    sparse.save_npz(tmp_path / "q_mat.npz", sparse.csr_matrix([[1, 0], [1, 1]]))
    rows = "user_id item_id timestamp correct skill_id\n0 1 0 0 5\n0 1 0 1 5\n0 0 0 1 4\n"
    log = kt.read_log(write_file(rows.replace(" ", "\t"), "preprocessed_data.csv"))
    assert format_answers(log) == {"0": "1:0 1:1 0:1"}
    assert get_skills(log) == {"0": {"0"}, "1": {"0", "1"}}


# Matrices


def test_matrix_takes_skills_from_a_q_matrix():
    log = kt.read_log(FILES / "20_matrix.txt", questions=FILES / "20_matrix_q.txt")
    assert count_log(log) == (20, 5, 4, 2, 11)
    assert get_skills(log) == {"1": {"1"}, "2": {"2"}, "3": {"1", "2"}, "4": {"1"}}


def test_matrix_row_is_one_step_unless_step_is_false():
    log = kt.read_log(FILES / "20_matrix.txt")
    assert len(set(log.step_start)) == 5
    assert has_note(log, "pass step=False")
    ordered = kt.read_log(FILES / "20_matrix.txt", step=False)
    assert len(set(ordered.step_start)) == 20
    assert format_answers(ordered)["20_matrix.txt/1"] == "1:1 2:0 3:1 4:1"


@pytest.mark.parametrize(
    ("matrix", "q_matrix"),
    [
        ("a,b,c\n1,0,NA\n0,,1\n1,1,1\n", "add,carry\n1,0\n1,1\n0,1\n"),
        ('"","a","b","c"\n"1",1,0,NA\n"2",0,NA,1\n"3",1,1,1\n', ",add,carry\nc,0,1\na,1,0\nb,1,1"),
        ('"a" "b" "c"\n"1" 1 0 NA\n"2" 0 NA 1\n"3" 1 1 1\n', "add carry\n1 1 0\n2 1 1\n3 0 1\n"),
        ("Test 1\n\nid;a;b;c\nx;1,0;0,0;\ny;0;-;1\nz;1;1;1\n", "item;add;carry\na;1;\nb;1;1\nc;;1"),
        ("x,1,0,NA\ny,0,NA,1\nz,1,1,1\n", "item,add,carry\na,1,0\nb,1,1\nc,0,1\n"),
        (
            "a\tb\tc\nTRUE\tFALSE\tNA\n0\tNA\t1\n1\t1\t1\n",
            "item,skills\na,add\nb,add;carry\nc,carry",
        ),
    ],
)
def test_matrix_is_read_with_and_without_names(write_file, matrix, q_matrix):
    log = kt.read_log(write_file(matrix), questions=write_file(q_matrix, "q.csv"))
    assert list(format_answers(log).values()) == ["a:1 b:0", "a:0 c:1", "a:1 b:1 c:1"]
    assert get_skills(log) == {"a": {"add"}, "b": {"add", "carry"}, "c": {"carry"}}
    assert has_note(log, "dropped 2 rows")


def test_matrix_is_read_from_numpy_and_pandas(tmp_path):
    marks, tags = np.array([[1, 0, np.nan], [0, 1, 1]]), np.array([[1, 0], [1, 1], [0, 1]])
    np.savetxt(tmp_path / "data.txt", marks)
    np.savetxt(tmp_path / "q.txt", tags)
    assert count_log(kt.read_log(tmp_path / "data.txt", questions=tmp_path / "q.txt")) == (
        5,
        2,
        3,
        2,
        3,
    )
    log = kt.read_log(pd.DataFrame(marks, ["ash", "elm"]), questions=pd.DataFrame(tags))
    assert format_answers(log) == {"ash": "0:1 1:0", "elm": "0:0 1:1 2:1"}
    assert get_skills(log)["1"] == {"0", "1"}


def test_q_matrix_dataframe_is_matched_by_its_index():
    tags = pd.DataFrame({"add": [0, 1], "carry": [1, 0]}, ["b", "a"])
    log = kt.read_log(pd.DataFrame({"a": [1, 0], "b": [0, 0]}), questions=tags)
    assert get_skills(log) == {"a": {"add"}, "b": {"carry"}}


def test_q_matrix_with_wrong_shape_or_names_is_rejected(write_file):
    with pytest.raises(kt.DataError, match=r"has 2 rows.* 4 questions\. Transpose it"):
        kt.read_log(FILES / "20_matrix.txt", questions=write_file("1 0 1 1\n0 1 1 0\n"))
    with pytest.raises(kt.DataError, match="but not 'c'"):
        kt.read_log(
            write_file("a,b,c\n1,0,1\n"), questions=write_file(",x,y\na,1,0\nb,0,1\nd,1,1", "q.csv")
        )


def test_matrix_of_points_requires_a_pass_mark(write_file):
    path = write_file("2,0,2\n1,2,2\n2,2,0\n")
    with pytest.raises(kt.DataError, match=r"row 1, cell 1.*pass_mark="):
        kt.read_log(path, layout="matrix")
    assert count_log(kt.read_log(path, layout="matrix", pass_mark=2)) == (9, 3, 3, 0, 6)


def test_pyirt_file_reads_as_json_lines_and_as_json(tmp_path):
    path = FILES / "27_pyirt.jsonlines"
    log = kt.read_log(path)
    assert count_log(log) == (10, 5, 2, 0, 6)
    assert format_answers(log)["m3"] == "i1:0 i2:1"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(records, indent=1).encode()))
    assert format_answers(kt.read_log(tmp_path / "a.json.gz")) == format_answers(log)


def test_pyirt_error_names_the_malformed_line(write_file):
    with pytest.raises(kt.DataError, match='line 2 lacks a "subject_id"'):
        kt.read_log(write_file('{"subject_id": 1, "responses": {"a": 1}}\n{"responses": {}}\n'))


def test_plain_binary_table_is_not_detected_as_a_matrix(write_file):
    rows = "0,0,1\n0,1,0\n1,1,1\n"
    assert len(kt.read_log(write_file("student,question,correct\n" + rows))) == 3
    assert (
        len(kt.read_log(write_file("a,b,c\n" + rows), student="a", question="b", correct="c")) == 3
    )


# Real files


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "students", "total"),
    [("assist2015", (15_275, 3818), 544_339 + 138_458), ("assist2009", (3082, 770), 282_619)],
)
def test_real_pykt_directories_have_the_expected_counts(real_data, name, students, total):
    log = kt.read_log(real_data / "pykt" / name)
    train, test = log.split(log.students_with(fold=-1))
    assert (train.num_students, test.num_students, len(log)) == (*students, total)
    if name == "assist2015":
        assert (len(test), log.num_skills) == (138_458, 100)


@pytest.mark.slow
@pytest.mark.real_data
def test_real_assist17_has_the_expected_counts(real_data):
    log = kt.read_log(real_data / "assist17")
    assert (log.num_students, log.num_questions, len(log)) == (1705, 3162, 941_502)
    assert not has_note(log, "ASSIST09")


@pytest.mark.real_data
def test_real_frcsub_has_the_expected_counts(real_data):
    log = kt.read_log(real_data / "frcsub/data.txt", questions=real_data / "frcsub/q.txt")
    assert count_log(log) == (536 * 20, 536, 20, 8, 5723)

"""Writers of a table of timestamped answers, one for each external layout."""

import json

import numpy as np
import pandas as pd
import pyarrow.csv

QUIZ_LENGTH = 25  # a classroom's file has a column for each question
FILES_PER_DIRECTORY = 20


def write_csv(table, file):
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), file)


def write_json_lines(records, file):
    file.write_text("\n".join(map(json.dumps, records)))


def encode_ids(column):
    return pd.factorize(column)[0] + 1


def get_datetimes(answers):
    return answers["timestamp"].to_numpy().astype("datetime64[s]")


def build_score_matrix(answers):
    """Reshape the labels of `answers` to [students, QUIZ_LENGTH], dropping the remainder."""
    student_count = len(answers) // QUIZ_LENGTH
    return (
        answers["correct"]
        .to_numpy(np.int64)[: student_count * QUIZ_LENGTH]
        .reshape(student_count, -1)
    )


def make_student_emails(table):
    return [f"pupil{index}@example.org" for index in range(len(table))]


def write_parquet(answers, file):
    answers.to_parquet(file)


def write_directory(answers, file):
    file.mkdir()
    for index, part in answers.groupby(encode_ids(answers["student"]) % FILES_PER_DIRECTORY):
        write_csv(part, file / f"class{index}.csv")


def write_gradebook(answers, file):
    table = pd.DataFrame(build_score_matrix(answers)).add_prefix("Q")
    table.insert(0, "Student", make_student_emails(table))
    write_csv(table, file)


def write_matrix(answers, file):
    pd.DataFrame(build_score_matrix(answers)).to_csv(file, index=False, header=False)


def write_moodle(answers, file):
    scores = build_score_matrix(answers)
    columns = {
        "Email address": make_student_emails(scores),
        "State": "Finished",
        "Started on": pd.Series(get_datetimes(answers)[: len(scores)]).dt.strftime(
            "%d %B %Y %I:%M %p"
        ),
        f"Grade/{QUIZ_LENGTH}.00": scores.sum(axis=1),
    }
    for question_id, column in enumerate(scores.T, 1):
        columns[f"Q. {question_id} /1.00"] = np.where(column, "1.00", "0.00")
    write_csv(pd.DataFrame(columns), file)


def write_canvas(answers, file):
    scores = build_score_matrix(answers)
    table = pd.DataFrame(
        {"name": make_student_emails(scores), "id": np.arange(len(scores)), "attempt": 1}
    )
    for question_id, column in enumerate(scores.T, 7001):
        table[f"{question_id}: How much?"] = column
        table.insert(table.shape[1], "1.0", column.astype(float), allow_duplicates=True)
    table["n correct"] = scores.sum(axis=1)
    table.to_csv(file, index=False)


def write_google_forms(answers, file):
    scores = build_score_matrix(answers)
    columns = {
        "Timestamp": get_datetimes(answers)[: len(scores)],
        "Username": make_student_emails(scores),
    }
    for question_id, column in enumerate(scores.T, 1):
        columns[f"Sum {question_id}?"] = column
        columns[f"Sum {question_id}? [Score]"] = np.where(column, "1.00 / 1", "0.00 / 1")
    write_csv(pd.DataFrame(columns), file)


def build_datashop_frame(answers):
    return pd.DataFrame(
        {
            "Anon Student Id": answers["student"],
            "Problem Name": answers["question"],
            "Problem View": answers.groupby(["student", "question"]).cumcount() + 1,
            "Step Name": "result",
            "KC (Default)": answers["skills"].str.replace(";", "~~"),
        }
    )


def write_datashop_steps(answers, file):
    columns = {
        "First Transaction Time": get_datetimes(answers),
        "Correct First Attempt": answers["correct"],
    }
    write_csv(build_datashop_frame(answers).assign(**columns), file)


def write_datashop_transactions(answers, file):
    outcomes = np.where(answers["correct"], "CORRECT", "INCORRECT")
    columns = {"Time": get_datetimes(answers), "Attempt At Step": 1, "Outcome": outcomes}
    write_csv(build_datashop_frame(answers).assign(**columns), file)


def write_riiid(answers, file):
    position = answers.groupby("student").cumcount()
    columns = {
        "timestamp": position * 60_000,
        "user_id": encode_ids(answers["student"]),
        "content_id": encode_ids(answers["question"]),
        "content_type_id": 0,
        "task_container_id": position,
        "answered_correctly": answers["correct"],
        "prior_question_elapsed_time": 21_000,
    }
    write_csv(pd.DataFrame(columns), file)


def write_progsnap2(answers, file):
    columns = {
        "EventType": "Submit",
        "SubjectID": answers["student"],
        "CodeStateID": np.arange(len(answers)),
        "ServerTimestamp": get_datetimes(answers),
        "ProblemID": answers["question"],
        "Correct": answers["correct"].astype(bool),
    }
    write_csv(pd.DataFrame(columns), file)


def write_anki(answers, file):
    columns = {
        "user_id": answers["student"],
        "card_id": encode_ids(answers["question"]),
        "review_rating": np.where(answers["correct"], 3, 1),
        "review_time": get_datetimes(answers).astype(np.int64) * 1000,
    }
    write_csv(pd.DataFrame(columns), file)


def write_xapi(answers, file):
    columns = [answers[name].tolist() for name in ("student", "question", "correct")]
    times = np.datetime_as_string(get_datetimes(answers), timezone="UTC").tolist()
    statements = (
        {
            "actor": {"mbox": f"mailto:{student}@example.org"},
            "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
            "object": {"id": f"http://example.org/{question}"},
            "timestamp": time,
            "result": {"success": bool(correct)},
        }
        for student, question, correct, time in zip(*columns, times, strict=True)
    )
    write_json_lines(statements, file)


def write_four_lines(answers, file):
    columns = [encode_ids(answers["question"]), encode_ids(answers["skills"]), answers["correct"]]
    texts = np.array(columns, np.int64).astype(str)
    with file.open("w") as output:
        for index, rows in enumerate(answers.groupby("student").indices.values()):
            print(index, *map(",".join, texts[:, rows].tolist()), sep="\n", file=output)


# Keyed by the name of the output file.
WRITERS = {
    "table.parquet": write_parquet,
    "directory": write_directory,
    "gradebook.csv": write_gradebook,
    "moodle.csv": write_moodle,
    "canvas.csv": write_canvas,
    "google_forms.csv": write_google_forms,
    "datashop_steps.csv": write_datashop_steps,
    "datashop_transactions.csv": write_datashop_transactions,
    "riiid.csv": write_riiid,
    "progsnap2.csv": write_progsnap2,
    "anki.csv": write_anki,
    "xapi.jsonl": write_xapi,
    "four_lines.txt": write_four_lines,
    "matrix.csv": write_matrix,
}

"""Time and peak memory on generated files as large as the official ones. Each needs up to 6 GB
of disk.

python benchmarks/scale.py assist12|slam|pebg|gnn|ednet|riiid DIRECTORY
"""

import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
from peers.measure import measure_usage

import graphkt as kt

rng = np.random.default_rng(0)


def write_assist12():
    names = (
        "problem_log_id,skill,problem_id,user_id,assignment_id,assistment_id,start_time,end_time,problem_type,"
        "original,correct,bottom_hint,hint_count,actions,attempt_count,ms_first_response,tutor_mode,sequence_id,"
        "student_class_id,position,type,base_sequence_id,skill_id,teacher_id,school_id,overlap_time,template_id,"
        "answer_id,answer_text,first_action,problemlogid"
    )
    affect_columns = ",".join(
        f"Average_confidence({m})" for m in ("FRUSTRATED", "CONFUSED", "CONCENTRATING", "BORED")
    )
    actions = (
        '"--- \n'
        + '- - answer\n  - 1346451234567\n  - true\n  - ""1,5""\n' * 4
        + "- - end\n" * 5
        + '"'
    )
    with (directory / "2012-2013-data-with-predictions-4-final.csv").open("w") as file:
        file.write(f"{names},{affect_columns}\n")
        for rows in np.array_split(rng.permutation(6_123_270), 100):
            times = (np.datetime64("2012-09-01", "ms") + rows * 4500).astype(str).tolist()
            for row, time, problem, user in zip(
                rows.tolist(),
                times,
                *rng.integers(0, [[180_000], [46_000]], (2, len(rows))).tolist(),
                strict=True,
            ):
                skill, time = (
                    problem % 265 if problem % 100 < 44 else "",
                    time.replace("T", " ").removesuffix(".000"),
                )
                file.write(
                    f"{row},{skill and f'Skill {skill}'},{problem},{user},511111,411111,{time},"
                    f"{time},algebra,{int(row % 20 > 0)},"
                    f"{0.6 if row % 1150 == 0 else int(row % 3 > 0)},0,0,{actions},1,"
                    f"{row % 90_000},tutor,55555,23333,12,LinearSection,55555,"
                    f"{skill},49999,5555,26000,333333,,12,0,{row},0.361323,0.0,0.766925,0.442968\n"
                )


def write_slam():
    tags = "NOUN    Gender=Masc|Number=Sing|Person=3|Tense=Pres|VerbForm=Fin|fPOS=NOUN++NN"
    sentences = [rng.zipf(1.3, rng.integers(1, 7)) % 2200 for _ in range(8000)]
    with (directory / "en_es.slam.20190204.train").open("w") as file:
        for exercise_index, sentence_index in enumerate(
            rng.integers(0, len(sentences), 750_000).tolist()
        ):
            user, position = divmod(exercise_index, 290)
            file.write(
                f"# prompt:Sentence {sentence_index}\n# user:{user:08d}  countries:CO|US  "
                f"days:{position / 10:.3f}  client:web  "
                f"session:lesson  format:{('listen', 'reverse_tap')[sentence_index % 2]}  "
                f"time:{exercise_index % 40}\n"
            )
            for index, word in enumerate(sentences[sentence_index].tolist(), 1):
                mistake = int(rng.random() < (word % 5 + user % 4) / 28)
                file.write(
                    f"{exercise_index // 15:08d}{exercise_index % 15:02d}{index:02d}  "
                    f"w{word:<12}{tags:<90}nsubj      {index - 1}  {mistake}\n"
                )
            file.write("\n")


def write_ednet():
    (directory / "questions.csv").write_text(
        "question_id,bundle_id,explanation_id,correct_answer,part,tags,deployed_at\n"
        + "".join(f"q{q},b{q},e{q},a,{q % 7 + 1},{q % 188};{q % 61},0\n" for q in range(13_169))
    )
    lines = [
        f"{1_565_000_000_000 + 30_000 * i},{i},q{q},{'aaabc'[a]},{1000 * (q % 60)}\n"
        for i, (q, a) in enumerate(rng.integers(0, [13_169, 5], (400_000, 2)).tolist())
    ]
    weights = rng.lognormal(0, 1.4, 784_309).clip(max=800)
    with zipfile.ZipFile(directory / "EdNet-KT1.zip", "w") as archive:
        for user, length in enumerate(
            (1 + rng.multinomial(95_293_926 - len(weights), weights / weights.sum())).tolist()
        ):
            start = user * 7919 % (len(lines) - length)
            archive.writestr(
                f"KT1/u{user}.csv",
                "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
                + "".join(lines[start : start + length]),
            )


def generate_riiid_rows(first_row, row_count):
    """Generate about 250 rows per student and 1.3 per task container, 2% of them lectures."""
    is_new_student = rng.random(row_count) < 1 / 257
    is_new_student[0] = True
    is_lecture = rng.random(row_count) < 0.02
    starts_container = (
        is_new_student | is_lecture | np.roll(is_lecture, 1) | (rng.random(row_count) < 0.76)
    )
    container = np.cumsum(starts_container) - 1
    start = np.maximum.accumulate(np.arange(row_count) * is_new_student)
    time = np.cumsum(
        starts_container * (1000 + rng.lognormal(12, 3, row_count).clip(max=1e9))
    ).astype(np.int64)
    no_prior = is_lecture | (container == container[start])
    elapsed = np.array([f"{1000 * second}.0" for second in range(300)])
    return pa.table(
        {
            "row_id": first_row + np.arange(row_count),
            "timestamp": time - time[start],
            "user_id": 115 + 21 * (first_row + start),
            "content_id": (container * 7919 + np.arange(row_count)) % 13_523,
            "content_type_id": is_lecture.astype(np.int8),
            "task_container_id": container - container[start],
            "user_answer": np.where(is_lecture, -1, rng.integers(0, 4, row_count)),
            "answered_correctly": np.where(is_lecture, -1, rng.random(row_count) < 0.66),
            "prior_question_elapsed_time": pa.array(
                elapsed[rng.integers(0, 300, row_count)[container]], mask=no_prior
            ),
            "prior_question_had_explanation": pa.array(
                np.where(container % 9, "True", "False"), mask=no_prior
            ),
        }
    )


def write_riiid(row_count=101_230_332, block_size=1_000_000):
    (directory / "questions.csv").write_text(
        "question_id,bundle_id,correct_answer,part,tags\n"
        + "".join(f"{q},{q},{q % 4},{q % 7 + 1},{q % 188} {q % 61}\n" for q in range(13_523))
    )
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with (directory / "train.csv").open("wb") as file:
        file.write(",".join(generate_riiid_rows(0, 1).column_names).encode() + b"\n")
        for first_row in range(0, row_count, block_size):
            pyarrow.csv.write_csv(
                generate_riiid_rows(first_row, min(block_size, row_count - first_row)),
                file,
                options,
            )


def run_timed(title, function):
    with measure_usage() as usage:
        value = function()
    print(
        f"{job}, {title}: {usage['seconds']:.1f} s, peak {usage['peak_mb'] / 1024:.2f} GB",
        flush=True,
    )
    return value


def start_training(model, log):
    """Fit `model` on `log`, and stop at the 200th optimizer step."""
    from graphkt.training.adam import Adam  # local, to exclude torch from the other jobs' memory

    with patch.object(Adam, "step", autospec=True, side_effect=Adam.step) as mock_step:
        original_step = mock_step.side_effect
        mock_step.side_effect = lambda adam: (
            original_step(adam) if mock_step.call_count < 200 else sys.exit()
        )
        with suppress(SystemExit):
            model.fit(log)


job, directory = sys.argv[1], Path(sys.argv[2], sys.argv[1])
kt.set_verbose(False)
if sys.argv[3:] == ["write"]:
    directory.mkdir(parents=True)
    {
        "assist12": write_assist12,
        "slam": write_slam,
        "ednet": write_ednet,
        "riiid": write_riiid,
    }.get(job, list)()
    sys.exit()
if not directory.exists():
    subprocess.run([sys.executable, *sys.argv, "write"], check=True)
print(f"{job}: {sum(file.stat().st_size for file in directory.glob('*.*')) / 1e6:,.0f} MB on disk")
dataset_options = {"root": directory / "cache", "path": directory, "force_reload": True}
if job == "assist12":
    print(run_timed("load", lambda: kt.datasets.ASSIST12(**dataset_options)).log)
elif job == "slam":
    print(log := run_timed("parse", lambda: kt.datasets.SLAM(**dataset_options)).train)
    run_timed("DeepFM, 2 epochs and the refit", lambda: kt.DeepFM(max_epochs=2).fit(log))
elif job == "riiid":
    questions_path = directory / "questions.csv"
    print(run_timed("read", lambda: kt.read_log(directory / "train.csv", questions=questions_path)))
elif job in ("pebg", "gnn"):
    print(log := kt.datasets.Simulated(students=50_000, questions=1_000_000, skills=1000).log)
    model = kt.PEBG() if job == "pebg" else kt.DKT(kt.GNN(), max_epochs=1)
    run_timed("fit", lambda: model.fit(log))
else:
    print(log := run_timed("load", lambda: kt.datasets.EdNet(**dataset_options, students=None)).log)
    for model in (kt.DKT(), kt.GraphKT()):
        run_timed(f"{model} to its 200th step", lambda model=model: start_training(model, log))

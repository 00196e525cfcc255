"""The figures of docs/questions.md: IRT, the placement test and the audit."""

import tempfile
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, load_benchmark_split, parse_arguments, run_job
from scipy.stats import spearmanr

import graphkt as kt

TEST_LENGTH = 10
SPLIT_COUNT = 20
MISKEY_COUNT = 8
TRIAL_COUNT = 20
DISTRACTOR_COUNT = 3


def run_peer(script, file):
    return run_job(HERE / "peers" / script, file, python=arguments.peers / "irt/bin/python")


def read_dbe_kt22():
    directory = arguments.data / "dbe_kt22"
    return kt.read_log(directory / "answers.csv.gz", questions=directory / "questions.csv")


def evaluate_irt():
    for name in ("assist09", "ednet"):
        train, test = load_benchmark_split(arguments.data, name)
        result = kt.evaluate(kt.IRT().fit(train), test)
        print(f"{name}: AUC {result.auc:.4f}, calibration error {result.calibration_error:.4f}")


def compare_with_girth():
    file = arguments.data / "frcsub/data.txt"
    matrix = pd.DataFrame(np.loadtxt(file, int)).rename_axis(index="student", columns="question")
    log = kt.read_log(matrix.stack().reset_index(name="correct"))
    parameters = kt.IRT().fit(log).parameters()
    seconds = np.mean(timeit.repeat(lambda: kt.IRT().fit(log), number=1, repeat=10))
    peer_result = run_peer("girth_fit.py", file)
    print(f"frcsub: {seconds:.3f} s, girth {peer_result['seconds']:.3f} s")
    for name in ("difficulty", "discrimination"):
        correlation = np.corrcoef(parameters[name], peer_result[name])[0, 1]
        difference = (parameters[name] - peer_result[name]).abs()
        print(
            f"  {name}: r {correlation:.4f}, "
            f"mean difference {difference.mean():.3f}, max {difference.max():.3f}"
        )


def replay_placement(model, answers, seed, is_random=False, **settings):
    """Run one student's placement test on the questions for which `answers` is not NaN."""
    answers = answers.dropna().to_dict()
    placement_test = model.placement_test(
        list(answers), max_questions=TEST_LENGTH, standard_error=0, seed=seed, **settings
    )
    shuffled = iter(np.random.default_rng(seed).permutation(list(answers)))
    while not placement_test.done:
        question = next(shuffled) if is_random else placement_test.next_question()
        placement_test.observe(question, answers[question])
    return placement_test


def run_catsim(model, pools):
    parameters = model.parameters().loc[pools[0].columns, ["discrimination", "difficulty"]]
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "inputs.npz")
        np.savez(file, parameters=parameters, answers=pools, length=TEST_LENGTH)
        return run_peer("catsim_placement.py", file)["abilities"]


def evaluate_placement():
    students = (arguments.data / "dbe_kt22/test_students.txt").read_text().split()
    train, test = read_dbe_kt22().split(students)
    model = kt.IRT().fit(train)
    attempts = test.to_frame().drop_duplicates(["student", "question"])
    first_attempts = attempts.pivot(index="student", columns="question", values="correct")
    for min_questions in (200, 100):
        answers = first_attempts[first_attempts.count(axis=1) >= min_questions]
        print(f"dbe_kt22: {len(answers)} test students with at least {min_questions} questions")
        compare_placements(model, answers)


def compare_placements(model, answers):
    held_out = [
        answers.sample(frac=0.5, axis=1, random_state=split) for split in range(SPLIT_COUNT)
    ]
    pools = [
        answers.drop(columns=held_out_answers).reindex_like(answers)
        for held_out_answers in held_out
    ]
    abilities = {"catsim": run_catsim(model, pools)}
    policies = {"ours": {}, "max_exposure=1": {"max_exposure": 1}, "random": {"is_random": True}}
    skills = model.difficulties()["skills"].str.split(";")
    notes = {}
    for name, settings in policies.items():
        seeds = iter(range(SPLIT_COUNT * len(answers)))
        tests = [
            [replay_placement(model, row, next(seeds), **settings) for _, row in pool.iterrows()]
            for pool in pools
        ]
        abilities[name] = [[placement_test.ability for placement_test in split] for split in tests]
        is_administered = [
            pd.DataFrame([placement_test.answers for placement_test in split]).notna()
            for split in tests
        ]
        exposure = np.mean([split.mean().max() for split in is_administered])
        skill_count = np.mean(
            [
                skills[list(placement_test.answers)].explode().nunique()
                for placement_test in tests[0]
            ]
        )
        notes[name] = f", highest exposure {exposure:.2f}, {skill_count:.1f} skills"
    for name, estimates in abilities.items():
        pairs = zip(estimates, held_out, strict=True)
        rho = [
            spearmanr(ability, held_out_answers.mean(axis=1)).statistic
            for ability, held_out_answers in pairs
        ]
        print(f"  {name}: Spearman {np.mean(rho):.3f} ± {np.std(rho):.3f}{notes.get(name, '')}")


def evaluate_audit():
    log = read_dbe_kt22()
    print(kt.audit(log)["flag"].value_counts().to_string())
    for error_type, credit_probability in {
        "flipped": 1,
        "wrong option keyed": 1 / DISTRACTOR_COUNT,
    }.items():
        detected_counts, other_flag_counts = [], []
        for seed in range(TRIAL_COUNT):
            rng = np.random.default_rng(seed)
            miskeyed = rng.choice(log.num_questions, MISKEY_COUNT, replace=False)
            is_credited = (log.correct == 0) & (rng.random(len(log)) < credit_probability)
            correct = np.where(np.isin(log.question, miskeyed), is_credited, log.correct)
            flags = kt.audit(replace(log, correct=correct))["flag"].to_numpy()
            detected_counts.append(int(np.sum(flags[miskeyed] == "possibly miskeyed")))
            other_flag_counts.append(
                int(np.sum(flags == "possibly miskeyed")) - detected_counts[-1]
            )
        print(
            f"{error_type}: detected {np.mean(detected_counts):.2f} {detected_counts}, "
            f"at most {max(other_flag_counts)} other flags"
        )


def time_audit():
    log = kt.datasets.Simulated(students=50_000, questions=20_000, skills=500, answers=100).log
    kt.audit(log.head(1))
    seconds = timeit.timeit(lambda: kt.audit(log), number=1)
    print(f"the audit of {log}: {seconds:.1f} s")


JOBS = {
    "accuracy": evaluate_irt,
    "girth": compare_with_girth,
    "placement": evaluate_placement,
    "audit": evaluate_audit,
    "scale": time_audit,
}
if __name__ == "__main__":
    arguments = parse_arguments(__doc__, JOBS)
    for job in arguments.jobs:
        JOBS[job]()

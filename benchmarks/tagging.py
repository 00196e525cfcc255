"""Accuracy of `suggest_skills` when the tags of a fifth of the questions are masked.

python benchmarks/tagging.py DATA [JOB ...]
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from common import parse_arguments
from scipy import sparse

import graphkt as kt
from graphkt.data import Ids
from graphkt.features.co_practice import compute_natural_rank

FIRST_SEED = 100  # the design was chosen on trials with lower seeds
SHUFFLE_SEED = 99
TRIAL_COUNT = 5
SMALL_LOG_TRIAL_COUNT = 20
SMALL_LOG_THRESHOLD = 1000  # questions
MASKED_FRACTION = 0.2
MISTAGGED_FRACTION = 0.02
RUN_LENGTH = 200  # questions with consecutive ids that are masked together
BIN_COUNT = 10


def load_assist09(data_directory):
    return kt.datasets.ASSIST09(path=data_directory / "assist09/full").log


def load_shuffled_assist09(data_directory):
    log = load_assist09(data_directory)
    ids = Ids(map(str, np.random.default_rng(SHUFFLE_SEED).permutation(log.num_questions)))
    return replace(log, catalog=replace(log.catalog, questions=ids))


def load_ednet(data_directory):
    return kt.read_log(data_directory / "ednet/paper_sample/answers.csv.gz")


def load_dbe_kt22(data_directory):
    directory = data_directory / "dbe_kt22"
    return kt.read_log(directory / "answers.csv.gz", questions=directory / "questions.csv")


def load_dbe_kt22_without_text(data_directory):
    log = load_dbe_kt22(data_directory)
    attributes = {name: cells for name, cells in log.catalog.attributes.items() if name != "text"}
    return replace(log, catalog=replace(log.catalog, attributes=attributes))


def replace_tags(log, tags):
    tags = sparse.csr_array(tags)
    return replace(log, catalog=replace(log.catalog, offsets=tags.indptr, tags=tags.indices))


def find_indices(log, table):
    return log.catalog.questions.find(table["question"]), log.catalog.skills.find(table["skill"])


def score_masked_tags(log, seed, run_length=1):
    true_tags = log.catalog.build_tag_matrix().toarray() > 0
    group = compute_natural_rank(log.catalog.questions) // run_length
    groups = np.random.default_rng(seed).permutation(group.max() + 1)
    is_masked = np.isin(group, groups[: round(MASKED_FRACTION * len(groups))]) & true_tags.any(
        axis=1
    )
    visible_tags = true_tags & ~is_masked[:, None]
    start = time.perf_counter()
    table = kt.suggest_skills(replace_tags(log, visible_tags))
    seconds = time.perf_counter() - start
    question, skill = find_indices(log, table)
    table = table.assign(is_correct=true_tags[question, skill])[is_masked[question]]
    top_suggestions = table.drop_duplicates("question")
    bins = (top_suggestions["is_correct"] - top_suggestions["probability"]).groupby(
        top_suggestions["probability"] * BIN_COUNT // 1
    )
    return {
        "top-1 accuracy": top_suggestions["is_correct"].sum() / is_masked.sum(),
        "top-3 accuracy": table.groupby("question")["is_correct"].any().sum() / is_masked.sum(),
        "majority-skill accuracy": true_tags[is_masked, visible_tags.sum(axis=0).argmax()].mean(),
        "mean probability": top_suggestions["probability"].mean(),
        "calibration error": bins.sum().abs().sum() / len(top_suggestions),
        "seconds": seconds,
    }


def count_detected_mistags(log, seed):
    """Replace some questions' tags with one random skill, and count those that are flagged."""
    tags = log.catalog.build_tag_matrix().toarray() > 0
    rng = np.random.default_rng(seed)
    mistagged = rng.choice(
        log.num_questions, round(MISTAGGED_FRACTION * log.num_questions), replace=False
    )
    for question in mistagged:
        tags[question] = np.arange(log.num_skills) == rng.choice(np.flatnonzero(~tags[question]))
    flagged = np.unique(
        find_indices(log, kt.suggest_skills(replace_tags(log, tags), doubtful=True))[0]
    )
    detected_count = np.isin(flagged, mistagged).sum()
    return {
        "planted": len(mistagged),
        "detected": detected_count,
        "others doubted": len(flagged) - detected_count,
    }


JOBS = {
    "assist09": (load_assist09, score_masked_tags),
    "assist09-shuffled-ids": (load_shuffled_assist09, score_masked_tags),
    "assist09-runs": (load_assist09, lambda log, seed: score_masked_tags(log, seed, RUN_LENGTH)),
    "ednet": (load_ednet, score_masked_tags),
    "dbe_kt22": (load_dbe_kt22, score_masked_tags),
    "dbe_kt22-no-text": (load_dbe_kt22_without_text, score_masked_tags),
    "assist09-doubtful": (load_assist09, count_detected_mistags),
    "ednet-doubtful": (load_ednet, count_detected_mistags),
}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, JOBS)
    for job in arguments.jobs:
        load_log, measure = JOBS[job]
        log = load_log(arguments.data)
        trial_count = (
            SMALL_LOG_TRIAL_COUNT if log.num_questions < SMALL_LOG_THRESHOLD else TRIAL_COUNT
        )
        results = pd.DataFrame([measure(log, FIRST_SEED + trial) for trial in range(trial_count)])
        figures = (f"{name} {x.mean():.3f} ± {x.std():.3f}" for name, x in results.items())
        print(f"{job}: {', '.join(figures)}", flush=True)

"""AUC on questions unseen in training, from their skills, their text, or all attributes.

    python benchmarks/new_questions.py DATA [dbe_kt22 cloze slam]

Questions fall into five folds, and those with the same text share one. For each fold, a model is
fitted on the training students without its questions, and scored on the test students' answers to
them. With VALIDATION=1, a fifth of the training students replace the test students.
"""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
from common import parse_arguments
from sklearn.metrics import roc_auc_score

import graphkt as kt
from graphkt.data import Labels

FOLD_COUNT = 5
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def create_model(embedding=None, seed=0):
    return kt.GraphKT(embedding=embedding, seed=seed)


def evaluate_unseen_questions(directory):
    answers = pd.read_csv(directory / "answers.csv.gz", dtype={"student": str, "question": str})
    questions = pd.read_csv(directory / "questions.csv", dtype={"question": str})
    is_test = answers["student"].isin((directory / "test_students.txt").read_text().split())
    if os.environ.get("VALIDATION"):
        answers = answers[~is_test]
        students = answers["student"].drop_duplicates().sample(frac=0.2, random_state=0)
        is_test = answers["student"].isin(students)
    text_index, unique_texts = pd.factorize(questions["text"])
    question_fold = np.random.default_rng(0).permutation(len(unique_texts))[text_index] % FOLD_COUNT
    variants = {
        "skills alone": (["question", "skills"], None),
        "text alone": (["question", "text"], kt.Text()),
        "everything": (list(questions), kt.Text()),
    }
    for name, (columns, embedding) in variants.items():
        fold_predictions = []
        for fold_index in range(FOLD_COUNT):
            held_out_questions = questions["question"][question_fold == fold_index]
            train = kt.read_log(
                answers[~is_test & ~answers["question"].isin(held_out_questions)],
                questions=questions.loc[question_fold != fold_index, columns],
            )
            test = kt.read_log(answers[is_test], questions=questions[columns])
            predictions = create_model(embedding).fit(train).predict(test)
            fold_predictions.append(predictions[predictions["question"].isin(held_out_questions)])
        fold_aucs = [
            roc_auc_score(part["correct"], part["probability"]) for part in fold_predictions
        ]
        pooled = pd.concat(fold_predictions)
        auc = roc_auc_score(pooled["correct"], pooled["probability"])
        print(
            f"{directory.name:9} {name:13} AUC {auc:.4f} on {len(pooled):,} answers; "
            f"by fold {np.round(fold_aucs, 3)}, mean {np.mean(fold_aucs):.4f}",
            flush=True,
        )


def evaluate_slam(directory):
    """Score SLAM with and without text. A question is a word, so its id serves as its text."""
    dataset = kt.datasets.SLAM(path=directory)
    catalog = dataset.train.catalog
    text_catalog = replace(catalog, attributes={"text": Labels.from_strings(catalog.questions)})
    for name, embedding in {
        "without text": None,
        "with text": kt.Text(MULTILINGUAL_ENCODER),
    }.items():
        variant_catalog = text_catalog if embedding else catalog
        train, test = (
            dataset.train.in_catalog(variant_catalog),
            dataset.test.in_catalog(variant_catalog),
        )
        aucs = [
            kt.evaluate(create_model(embedding, seed).fit(train), test).auc for seed in range(3)
        ]
        print(f"slam      {name:13} AUC {np.mean(aucs):.4f}; by seed {np.round(aucs, 4)}")


JOBS = {
    "dbe_kt22": evaluate_unseen_questions,
    "cloze": evaluate_unseen_questions,
    "slam": evaluate_slam,
}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, JOBS)
    for job in arguments.jobs:
        JOBS[job](arguments.data / job)

"""The accuracy figures in the docs. Ablations use validation data, never test data."""

import json
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import HERE, export_split, load_benchmark_split, parse_arguments, run_job

import graphkt as kt
from graphkt.data import Ids
from graphkt.features.ingredients import INGREDIENTS

DATASETS = ("assist09", "ednet")
DEFAULT_MODELS = {name: partial(kt.models.create, name) for name in kt.models.MODELS}
PEER_SETTINGS = [
    ("akt", {"dim": 32, "lr": 0.003, "dropout": 0.2}, ["ednet"]),
    ("akt", {"dim": 64, "lr": 0.002, "dropout": 0.1}, DATASETS),
    ("akt", {"dim": 64, "lr": 0.002, "dropout": 0.3}, DATASETS),
    ("akt", {"dim": 64, "lr": 0.001, "dropout": 0.2, "l2": 1e-4}, DATASETS),
    ("akt", {"dim": 128, "lr": 0.0005, "dropout": 0.1}, DATASETS),
    ("akt", {"dim": 256, "lr": 0.0003, "dropout": 0.2}, ["assist09"]),
    ("iekt", {"dim": 32, "lr": 0.005, "dropout": 0.0}, DATASETS),
    ("iekt", {"dim": 64, "lr": 0.002, "dropout": 0.0}, DATASETS),
]


def report_accuracy(title, create_model, splits, seed_count=1):
    cells = []
    for name, (train, test) in splits.items():
        start, fit_seconds, results = time.process_time(), 0.0, []
        for seed in range(seed_count):
            model, fit_start = create_model().set_params(seed=seed), time.process_time()
            model.fit(train)
            fit_seconds += time.process_time() - fit_start
            results.append(kt.evaluate(model, test))
        aucs = [result.auc for result in results]
        calibration_error = np.mean([result.calibration_error for result in results])
        deviation = f" ± {np.std(aucs, ddof=1):.4f}" if seed_count > 1 else ""
        cells.append(
            f"{name} {np.mean(aucs):.4f}{deviation}, calibration {calibration_error:.4f}, "
            f"{(time.process_time() - start) / seed_count:.1f} CPU s, "
            f"{fit_seconds / seed_count:.1f} of them in the fit"
        )
    print(f"{title:28}", " | ".join(cells), flush=True)


def load_splits():
    return {name: load_benchmark_split(arguments.data, name) for name in arguments.logs}


def load_validation_splits(seed):
    return {name: train.split(0.25, seed=seed) for name, (train, _) in load_splits().items()}


def evaluate_defaults():
    splits = load_splits()
    for name in arguments.models:
        report_accuracy(name, DEFAULT_MODELS[name], splits)


def evaluate_text():
    """Score GraphKT with and without the text of the questions. It needs the extra `text`."""
    splits = {"xes3g5m": load_benchmark_split(arguments.data, "xes3g5m")}
    report_accuracy("graphkt", kt.GraphKT, splits)
    report_accuracy("graphkt+text", partial(kt.GraphKT, embedding=kt.Text()), splits)


def compare_edge_types():
    """Score each edge type and GNN option on a quarter of the training students."""
    splits = load_validation_splits(seed=1)
    implicit = kt.transforms.AddImplicitEdges(top_k=10)
    co_practice = kt.transforms.AddCoPracticeEdges(top_k=32, coordinates=32)
    embeddings = {
        "PEBG()": kt.PEBG(),
        "GNN()": kt.GNN(),
        "tags alone": kt.GNN(transform=[]),
        "tags, implicit": kt.GNN(transform=implicit, neighbours=[2]),
        "tags, co-practice": kt.GNN(transform=co_practice),
        "tags, students": kt.GNN(transform=kt.transforms.AddStudentNodes()),
        "two layers": kt.GNN(neighbours=[2, 2]),
        "question ids": kt.GNN(question_ids=True),
        "no difficulty": kt.GNN(difficulty=False),
        "pretrained": kt.GNN(pretrain=True),
    }
    for title, embedding in embeddings.items():
        report_accuracy(title, partial(kt.DKT, embedding), splits)
    for title, embedding in {"GraphKT": None, "GraphKT with a GNN": kt.GNN()}.items():
        report_accuracy(title, partial(kt.GraphKT, embedding=embedding), splits)


def evaluate_shuffled_ids():
    """Score GraphKT with permuted question ids, whose order then carries no information."""
    splits = {}
    for name, (train, test) in load_splits().items():
        catalog = replace(
            train.catalog,
            questions=Ids(map(str, np.random.default_rng(0).permutation(train.num_questions))),
        )
        splits[name] = replace(train, catalog=catalog), replace(test, catalog=catalog)
    report_accuracy("graphkt, shuffled ids", kt.GraphKT, splits)


def run_ablations():
    splits = load_validation_splits(seed=5)
    report_accuracy("GraphKT()", kt.GraphKT, splits)
    report_accuracy("two members", partial(kt.GraphKT, members=2), splits)
    feature_groups = (group for group in INGREDIENTS if group not in ("time", "outcomes"))
    for component in (*feature_groups, "recurrence", "averaging", "pretraining"):
        report_accuracy(f"without {component}", partial(kt.GraphKT, without=[component]), splits)
    names = ("forget_se", "cloze")
    timestamped_splits = {
        name: load_benchmark_split(arguments.data, name)[0].split(0.25, seed=5) for name in names
    }
    for without in ([], ["time"], ["outcomes"]):
        report_accuracy(
            f"without {without}",
            partial(kt.GraphKT, without=without),
            timestamped_splits,
            seed_count=3,
        )


def compare_read_outs():
    """Score DKT with each embedding and read-out, on the same training and test students."""
    splits = load_splits()
    embeddings = {
        "skill": "skill",
        "question": "question",
        "the paper's PEBG": kt.PEBG(difficulty="raw"),
        "our PEBG": kt.PEBG(),
    }
    for title, embedding in embeddings.items():
        for hidden_layer in (False, True):
            model = kt.DKT(embedding, hidden_layer=hidden_layer)
            report_accuracy(
                f"{title}, {'MLP' if hidden_layer else 'product'}", model.set_params, splits
            )


def evaluate_slam_extensions():
    train = kt.datasets.SLAM(path=arguments.data / "slam").train
    splits, fields = {"SLAM": train.split(0.3, "time", blind=True)}, list(train.default_features)
    crossed_fields = [*fields, "bins(time)*format", "prompt*word"]
    tree_fields = ["head_word", "head_part_of_speech", "head_offset", "tree_depth", "dependents"]
    for title, model in {
        "FM": kt.FM(),
        "FM, crosses": kt.FM(crossed_fields),
        "+ all countries": kt.FM([name.replace("country", "countries") for name in crossed_fields]),
        "+ dependency tree": kt.FM(crossed_fields + tree_fields),
        "+ PEBG": kt.FM([*crossed_fields, "pebg"]),
        "DeepFM, crosses": kt.DeepFM(crossed_fields),
        "+ field-aware": kt.DeepFM(crossed_fields, 4, field_aware=True),
        "+ sentence encoder": kt.DeepFM([*crossed_fields, "words(sentence)"]),
        "SLAMEnsemble": kt.SLAMEnsemble(),
    }.items():
        report_accuracy(
            title, lambda model=model: model, splits, 1 if title == "SLAMEnsemble" else 3
        )


def evaluate_pykt():
    """Train pyKT's models, in about an hour. Report the setting with the best validation AUC."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as directory:
        for name in DATASETS:
            export_split(arguments.data, name, file := Path(directory, f"{name}.csv"))
            for model, settings, dataset_names in PEER_SETTINGS:
                if name in dataset_names:
                    print(
                        run_job(
                            HERE / "peers/pykt_accuracy.py",
                            file,
                            model,
                            json.dumps(settings),
                            python=arguments.peers / "pykt/bin/python",
                        ),
                        flush=True,
                    )


JOBS = {
    "defaults": evaluate_defaults,
    "text": evaluate_text,
    "edges": compare_edge_types,
    "shuffled_ids": evaluate_shuffled_ids,
    "ingredients": run_ablations,
    "read_outs": compare_read_outs,
    "slam_further_work": evaluate_slam_extensions,
    "pykt": evaluate_pykt,
}
models_option = {"nargs": "+", "default": list(DEFAULT_MODELS), "help": "for the job defaults"}
logs_option = {"nargs": "+", "default": DATASETS}
arguments = parse_arguments(__doc__, JOBS, models=models_option, logs=logs_option)
for job in arguments.jobs:
    JOBS[job]()

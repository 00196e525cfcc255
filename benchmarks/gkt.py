"""GKT's accuracy on each kind of graph, and beside pyKT's GKT. speed.py times the two."""

import json
import tempfile
from pathlib import Path

from common import HERE, export_parts, load_benchmark_split, parse_arguments, run_job

import graphkt as kt

SAMPLE_SIZES = 27_000, 7_000, 20_000  # training, validation and test answers, for pyKT's sake
PEER_SETTINGS = {"dim": 32, "lr": 0.01, "dropout": 0.2, "batch": 1024}  # as in `kt.GKT()`


def compare_graphs(name, directory):
    transitions = kt.transforms.AddTransitionEdges(top_k=4)
    graphs = {
        "none": [],
        "transitions": transitions,
        "rewired": [transitions, kt.transforms.RewireEdges()],
        "prerequisites": kt.transforms.AddInferredPrerequisites(min_stability=0),
    }
    models = {title: kt.GKT(transform=transform) for title, transform in graphs.items()}
    train, test = load_benchmark_split(arguments.data, name)
    for baseline in ("none", "rewired"):  # the second reuses the fits
        print(kt.compare(models, train, test=test, baseline=baseline, cache=directory), flush=True)
    stability = kt.infer_prerequisites(train, min_stability=0)["stability"]
    print(
        f"{len(stability)} prerequisites, {sum(stability >= 0.5)} stable; {train.num_skills} skills"
    )


def compare_with_pykt(name, directory):
    """Train both to early stopping on the same sample."""
    train, test = load_benchmark_split(arguments.data, name)
    parts = zip((*train.split(0.2), test), SAMPLE_SIZES, strict=True)
    train, valid, test = (log.sample(size) for log, size in parts)
    print("graphkt", kt.evaluate(kt.GKT().fit(train, valid), test).auc, flush=True)
    export_parts(train, valid, test, file := directory / "log.csv")
    command = HERE / "peers/pykt_accuracy.py", file, "gkt", json.dumps(PEER_SETTINGS)
    print(run_job(*command, python=arguments.peers / "pykt/bin/python"), flush=True)


JOBS = {"graphs": compare_graphs, "pykt": compare_with_pykt}
logs_option = {"nargs": "+", "default": ["assist09", "dbe_kt22", "cloze"]}
arguments = parse_arguments(__doc__, JOBS, logs=logs_option)
for job in arguments.jobs:
    for log_name in arguments.logs:
        print(f"\n{job} on {log_name}")
        with tempfile.TemporaryDirectory() as temporary_directory:
            JOBS[job](log_name, Path(temporary_directory))

"""The features that `breadth.py` times: each prepares its input and returns a callable."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from breadth_layouts import WRITERS, write_csv

import graphkt as kt

# A fit is one epoch, so that sizes are comparable.
SHORT_FIT_PARAMS = {"max_epochs": 1, "embedding__max_epochs": 1, "refit": False, "sweeps": 50}
COMPARED_MODELS = ("bkt", "pfa")
OTHER_MODELS = (
    "logistic", "irt", "best-lr", "das3h", "sakt", "akt", "simplekt", "sparsekt", "saint-plus",
    "deep-irt", "dkt-plus", "qikt", "rekt", "gikt",
)  # fmt: skip
CLASS_SIZE = 30
VECTOR_DIM = 64
TOP_K = 10
UNTAGGED_FRACTION = 0.2


def shorten_fit(model):
    return model.set_params(
        **{k: v for k, v in SHORT_FIT_PARAMS.items() if k in model.get_params()}
    )


@dataclass
class Workload:
    """A log and the inputs derived from it. Each input is created once, on first use."""

    log: kt.Log
    directory: Path

    @cached_property
    def csv_file(self):
        write_csv(self.log.to_frame(), self.directory / "log.csv")
        return self.directory / "log.csv"

    @cached_property
    def answers(self):
        """The answers with timestamps, which are an hour apart if the log has none."""
        frame = self.log.to_frame()
        if "timestamp" not in frame:
            frame["timestamp"] = 1.7e9 + 3600 * frame.groupby("student").cumcount()
        return frame[["student", "question", "correct", "skills", "timestamp"]]

    @cached_property
    def partly_tagged_file(self):
        answers = self.log.to_frame()
        untagged = (
            answers["question"].drop_duplicates().sample(frac=UNTAGGED_FRACTION, random_state=0)
        )
        answers["skills"] = answers["skills"].mask(answers["question"].isin(untagged))
        write_csv(answers, self.directory / "partly_tagged.csv")
        return self.directory / "partly_tagged.csv"

    @cached_property
    def class_log(self):
        return self.log.select(self.log.students.names[:CLASS_SIZE])

    @cached_property
    def splits(self):
        return self.log.split(0.2)

    @cached_property
    def fitted_model(self):
        return shorten_fit(kt.GraphKT()).fit(self.splits[0])

    @cached_property
    def model_file(self):
        self.fitted_model.save(self.directory / "model")
        return self.directory / "model"

    @property
    def model(self):
        return kt.load(self.model_file)

    def clear_path(self, name):
        shutil.rmtree(self.directory / name, ignore_errors=True)
        return self.directory / name


def prepare_layout_read(name, workload):
    file = workload.clear_path(name)
    WRITERS[name](workload.answers, file)
    return partial(kt.read_log, file)


def prepare_pykt_read(workload):
    if not (workload.directory / "pykt").exists():
        kt.write_pykt(workload.directory / "pykt", *workload.splits)
    return partial(kt.read_log, workload.directory / "pykt")


def prepare_prerequisites(workload):
    transform = kt.transforms.AddPrerequisites(list(pairwise(workload.log.catalog.skills)))
    return partial(transform, workload.log.graph)


def prepare_vectors_fit(workload):
    ids = workload.log.catalog.questions.names
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(len(ids), VECTOR_DIM)), ids)
    return prepare_fit(kt.DKT(kt.Vectors(table)), workload)


def prepare_fit(model, workload):
    return partial(shorten_fit(model).fit, workload.splits[0])


def prepare_named_fit(name, workload):
    return prepare_fit(kt.models.create(name), workload)


def prepare_graphkt_fit(workload):
    model = shorten_fit(kt.GraphKT())
    workload.fitted_model = model  # reused by the subsequent features
    return partial(model.fit, workload.splits[0])


def prepare_first_save(workload):
    workload.fitted_model  # noqa: B018
    return lambda: workload.model_file


def prepare_evaluation(workload, **protocol):
    return partial(kt.evaluate, workload.model, workload.splits[1], **protocol)


def prepare_recommendations(workload):
    model, class_log = workload.model, workload.class_log
    return lambda: [learner.recommend() for learner in model.learners(class_log).values()]


def prepare_placement(workload):
    model = workload.model

    def run_placement_tests():
        for seed in range(CLASS_SIZE):
            placement_test = model.placement_test(seed=seed)
            while not placement_test.done:
                placement_test.observe(
                    placement_test.next_question(), len(placement_test.answers) % 3 > 0
                )

    return run_placement_tests


def create_compared_models():
    return {name: shorten_fit(kt.models.create(name)) for name in COMPARED_MODELS}


def prepare_leaderboard(workload):
    options = {"trials": 1, "folds": 1, "output_directory": workload.clear_path("board")}
    return partial(kt.run_leaderboard, create_compared_models(), {"log": workload.log}, **options)


def prepare_command(line, workload):
    """Return a callable that runs the command `line` in a subprocess, so that imports count."""
    tokens = line.split()
    if "CLASS" in tokens:
        write_csv(workload.class_log.to_frame(), workload.directory / "CLASS")
    inputs = {"LOG": "csv_file", "MODEL": "model_file", "PARTLY_TAGGED": "partly_tagged_file"}
    tokens = [
        str(getattr(workload, inputs[token])) if token in inputs else token for token in tokens
    ]
    workload.clear_path("DIRECTORY")
    argv = [sys.executable, "-m", "graphkt", *tokens]
    return partial(subprocess.run, argv, cwd=workload.directory, check=True, capture_output=True)


COMMANDS = (
    "inspect LOG",
    "fit LOG --test 0.2 --set max_epochs=1 --out fitted",
    "evaluate MODEL LOG --test 0.2",
    "predict MODEL LOG --out out.csv",
    "skills MODEL LOG --practised-only --out out.csv",
    "recommend MODEL CLASS --out out.csv",
    "audit LOG --out out.csv",
    "suggest-skills PARTLY_TAGGED --out out.csv",
    "report MODEL LOG",
    "export-pykt LOG --out DIRECTORY",
    f"compare LOG --seeds 1 --models {','.join(COMPARED_MODELS)}",
    f"leaderboard LOG --trials 1 --folds 1 --models {','.join(COMPARED_MODELS)} --out DIRECTORY",
)
FEATURES = {
    "read_log": lambda w: partial(kt.read_log, w.csv_file),
    **{f"read {name}": partial(prepare_layout_read, name) for name in WRITERS},
    "write_pykt": lambda w: partial(kt.write_pykt, w.clear_path("pykt"), *w.splits),
    "read pykt": prepare_pykt_read,
    "split by date": lambda w: partial(kt.read_log(w.answers).split, 0.2, by="date"),
    "split by question": lambda w: partial(w.log.split, 0.2, by="question"),
    "to_networkx": lambda w: partial(kt.to_networkx, w.log.graph),
    "AddImplicitEdges": lambda w: partial(kt.transforms.AddImplicitEdges(top_k=TOP_K), w.log.graph),
    "AddCoPracticeEdges": lambda w: partial(
        kt.transforms.AddCoPracticeEdges(w.log, top_k=TOP_K), w.log.graph
    ),
    "AddStudentNodes": lambda w: partial(kt.transforms.AddStudentNodes(w.log), w.log.graph),
    "AddPrerequisites": prepare_prerequisites,
    "with_graph": lambda w: partial(w.log.with_graph, prepare_prerequisites(w)()),
    "suggest_skills": lambda w: partial(kt.suggest_skills, kt.read_log(w.partly_tagged_file)),
    "doubtful tags": lambda w: partial(kt.suggest_skills, w.log, doubtful=True),
    "audit": lambda w: partial(kt.audit, w.log),
    "pretrained": lambda w: partial(kt.GraphKT.pretrained, w.log.catalog),
    "pretrained predict": lambda w: partial(kt.GraphKT.pretrained(w.log.catalog).predict, w.log),
    "fit graphkt": prepare_graphkt_fit,
    "first save": prepare_first_save,
    "load": lambda w: partial(kt.load, w.model_file),
    "predict": lambda w: partial(w.model.predict, w.log),
    "partial_fit": lambda w: partial(w.model.partial_fit, w.splits[1]),
    "evaluate": prepare_evaluation,
    "evaluate pykt": partial(prepare_evaluation, protocol="pykt"),
    "evaluate ahead": partial(prepare_evaluation, ahead=5),
    "evaluate first_attempts": partial(prepare_evaluation, first_attempts=True),
    "mastery": lambda w: partial(w.model.mastery, w.log),
    "skills": lambda w: partial(w.model.skills, w.log, practised_only=True),
    "recommend": prepare_recommendations,
    "placement": prepare_placement,
    "report": lambda w: partial(kt.plot.write_report, w.model, w.log, w.directory / "report.html"),
    "compare": lambda w: partial(kt.compare, create_compared_models(), w.log, seeds=1),
    "leaderboard": prepare_leaderboard,
    "fit dkt": partial(prepare_named_fit, "dkt"),
    "fit dkt on Vectors": prepare_vectors_fit,
    "fit dkt on GNN": lambda w: prepare_fit(kt.DKT(kt.GNN()), w),
    **{f"fit {name}": partial(prepare_named_fit, name) for name in OTHER_MODELS},
    **{f"graphkt {line.split()[0]}": partial(prepare_command, line) for line in COMMANDS},
}

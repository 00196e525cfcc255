"""The false positives, the power and the cost of `evaluate`'s tests for leaked inputs."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from common import load_benchmark_split, parse_arguments
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import graphkt as kt
from graphkt.data.ids import as_labels
from graphkt.evaluation.input_leaks import find_input_leak
from graphkt.evaluation.label_flip import run_label_flip_test

LOGS = [
    *("frcsub", "msatb", "forget_se", "anki", "cloze", "slam", "dbe_kt22", "ednet", "assist09"),
    *("assist2009", "junyi", "assist2015", "assist17", "xes3g5m"),
]
MAX_ANSWERS = 400_000  # larger logs are sampled by student, with each seed


class UserCodeModel(kt.LogisticKT):
    """It overrides `learn`, so it may read the whole graph and every leak test runs on it."""

    def learn(self, fit):
        super().learn(fit)


def read_full_log(data, name):
    directory = data / name
    if name == "frcsub":
        return kt.read_log(directory / "data.txt", questions=directory / "q.txt")
    if name == "slam":
        return kt.datasets.SLAM(path=directory).train
    if name in ("anki", "msatb", "junyi"):
        return kt.read_log(directory / ("revlog.csv.gz" if name == "anki" else "answers.csv.gz"))
    return kt.Log.extended(*load_benchmark_split(data, name))


def compute_rates(log, prior_count=0):
    question, correct = log.question[log.is_target], log.correct[log.is_target]
    total = np.bincount(question, minlength=log.num_questions) + prior_count
    correct_count = np.bincount(question, correct, log.num_questions) + prior_count * correct.mean()
    return correct_count / np.where(total > 0, total, np.nan)


def compute_question_statistics(log):
    return {
        "rate": compute_rates(log),
        "rounded": compute_rates(log).round(1),
        "shrunk": compute_rates(log, prior_count=5),
        "irt": kt.IRT().fit(log).difficulties().difficulty.to_numpy(np.float64),
    }


def compute_text_vectors(catalog):
    if "text" not in catalog.attributes:
        return {}
    texts = pd.Series(as_labels(catalog.attributes["text"]).to_strings()).fillna("")
    frequencies = TfidfVectorizer(analyzer="char", ngram_range=(2, 2)).fit_transform(texts)
    return {"text_vectors": TruncatedSVD(32, random_state=0).fit_transform(frequencies).astype("f")}


def add_attributes(log, attributes):
    catalog = replace(log.catalog, attributes=log.catalog.attributes | attributes)
    return replace(log, catalog=catalog)


def add_student_edges(log, source):
    """Return `log` on a graph with a user-defined edge for each answer of `source`."""
    graph = log.graph.clone()
    graph["learner"].num_nodes = source.num_students
    for name, label in (("correct", 1), ("incorrect", 0)):
        rows = source.is_target & (source.correct == label)
        index = np.stack([source.student[rows], source.question[rows]])
        graph["learner", name, "question"].edge_index = torch.from_numpy(index).long()
    return log.with_graph(graph)


def split_log(log, seed):
    """Split `log` by student or, if it has one student, by time at a fraction set by `seed`."""
    return log.split(seed=seed) if log.num_students > 1 else log.split(0.1 + seed / 50, by="time")


def is_leak_detected(model, train, test):
    try:
        kt.evaluate(model.fit(train), test)
    except kt.LeakError:
        return True
    return False


def count_false_positives(full_log, seed_count):
    text_vectors = compute_text_vectors(full_log.catalog)
    false_positive_count = 0
    for seed in range(seed_count):
        log, attributes = full_log.sample(MAX_ANSWERS, seed), dict(text_vectors)
        if log.num_students > 1:
            log, cohort = log.split(0.3, seed=seed_count + seed)
            attributes["cohort_rate"] = compute_rates(cohort)
            attributes["level"] = np.digitize(attributes["cohort_rate"], [0.5, 0.75]).astype(float)
        train, test = split_log(log, seed)
        attributes |= compute_question_statistics(train)
        edited = add_student_edges(add_attributes(train, attributes), train)
        false_positive_count += is_leak_detected(UserCodeModel(), edited, test)
    return false_positive_count


def measure_power(log):
    """Return, for each injected leak, whether it is detected and how much it adds to the AUC."""
    train, test = split_log(log, seed=0)
    baseline_auc = kt.evaluate(kt.LogisticKT().fit(train), test).auc
    row = {}
    for name, values in compute_question_statistics(log).items():
        model = kt.LogisticKT().fit(add_attributes(train, {name: values}))
        result = kt.evaluate(model, test, allow_seen=True)
        row[name] = f"{'found' if result.in_sample else 'missed'} {result.auc - baseline_auc:+.3f}"
    is_detected = is_leak_detected(UserCodeModel(), add_student_edges(train, log), test)
    return row | {"edges": "found" if is_detected else "missed"}


def measure_cost(log):
    """Return the CPU time of all leak tests, as a fraction of that of a fit and its evaluation."""
    train, test = split_log(log, seed=0)
    attributes = {"rate": compute_rates(train), **compute_text_vectors(log.catalog)}
    train = add_student_edges(add_attributes(train, attributes), train)
    start = time.process_time()
    model = UserCodeModel().fit(train)
    kt.evaluate(model, test)
    total_seconds = time.process_time() - start
    scored = test.scored()
    probability = model.probabilities(test)[scored]
    start = time.process_time()
    model.record_.add_fit(train, model._get_read_parts(), model._list_user_graphs(train))
    run_label_flip_test(model, test, scored)
    find_input_leak(model, test, scored, probability)
    return (time.process_time() - start) / total_seconds


def main():
    arguments = parse_arguments(__doc__, LOGS, seeds={"type": int, "default": 10})
    for name in arguments.jobs:
        full_log = read_full_log(arguments.data, name)
        sample = full_log.sample(MAX_ANSWERS)
        row = {"log": name, "false positives": count_false_positives(full_log, arguments.seeds)}
        print(row | measure_power(sample) | {"cost": f"{measure_cost(sample):.1%}"}, flush=True)


if __name__ == "__main__":
    main()

"""Counts and scores on the public data sets. A score far above its range would indicate a leak."""

import numpy as np
import pytest

import graphkt as kt

pytestmark = [pytest.mark.real_data, pytest.mark.slow]


def get_counts(log):
    return log.num_students, log.num_questions, log.num_skills, len(log)


def test_assist09_has_expected_counts(real_data):
    dataset = kt.datasets.ASSIST09(path=real_data / "assist09/full")
    assert get_counts(dataset.log) == (3819, 15_265, 114, 250_861)
    graph = kt.transforms.AddImplicitEdges()(dataset[0])
    assert [edges.num_edges for edges in graph.edge_stores] == [18_553, 18_553, 5_278_708, 124]
    assert get_counts(kt.datasets.ASSIST09(path=real_data / "assist09/excerpt").log) == (
        14,
        1039,
        74,
        1136,
    )


def test_ednet_has_expected_counts_and_time_order(real_data):
    assert get_counts(kt.read_log(real_data / "ednet/paper_sample/answers.csv.gz")) == (
        5002,
        10_779,
        188,
        222_141,
    )
    raw = kt.datasets.EdNet(path=real_data / "ednet/raw").log
    assert get_counts(raw) == (7, 13_169, 188, 19_700)
    assert (np.diff(raw.columns["timestamp"])[np.diff(raw.student) == 0] >= 0).all()


def test_slam_has_expected_counts_and_auc(real_data):
    slam = kt.datasets.SLAM(path=real_data / "slam")
    assert [
        (len(part), int(np.sum(part.to_frame()["correct"] == 0)))
        for part in (slam.train, slam.test)
    ] == [(64_526, 10_071), (64_326, 10_209)]
    assert slam.dev is None
    assert 0.738 < kt.evaluate(kt.FM().fit(slam.train), slam.test).auc < 0.76


@pytest.mark.parametrize(
    ("name", "expected_auc"),
    [("graphkt", 0.8116), ("logistic", 0.7955), ("pebg-dkt", 0.7844), ("bkt", 0.7253)],
)
def test_assist09_auc_matches_the_docs(real_data, name, expected_auc):
    """The figures of docs/accuracy.md. Seeds and thread counts move them by about 0.001."""
    dataset = kt.datasets.ASSIST09(path=real_data / "assist09/full")
    train, test = dataset.log.split(dataset.test_students)
    result = kt.evaluate(kt.models.create(name).fit(train), test)
    assert result.auc == pytest.approx(expected_auc, abs=0.003)

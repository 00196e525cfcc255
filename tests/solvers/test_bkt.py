import itertools

import numpy as np
import pytest

from graphkt.solvers import bkt

STUDENTS = [[0, 1, 1, 0, 1], [1], [0, 0, 1, 1]]


def sum_over_paths(answers, parameters, history=0):
    """Return the likelihood and the expected counts after `history`, over all hidden paths."""
    likelihood, counts = 0.0, np.zeros((2, 5))
    for path in itertools.product([0, 1], repeat=len(answers)):
        events = [(0, bkt.PRIOR, path[0])]
        for t, (known, correct) in enumerate(zip(path, answers, strict=True)):
            events.append((t, bkt.SLIP, 1 - correct) if known else (t, bkt.GUESS, correct))
        for t, (known, later) in enumerate(itertools.pairwise(path)):
            events.append((t, bkt.FORGET, 1 - later) if known else (t, bkt.LEARN, later))
        weight = np.prod(
            [parameters[i] if is_success else 1 - parameters[i] for _, i, is_success in events]
        )
        likelihood += weight
        for t, i, is_success in events:
            if t >= history:
                counts[:, i] += weight * is_success, weight
    return likelihood, counts / likelihood


def make_single_skill_inputs(students):
    """Return the students' offsets, each row's question and label, and the questions' chains."""
    correct = np.concatenate(students).astype(np.int8)
    offsets = np.cumsum([0, *map(len, students)])
    return offsets, np.zeros(len(correct), int), correct, np.array([0, 1]), np.array([0])


def fit_chain(parameters, prior, iterations, history=(0, 0, 0)):
    offsets, *rest = make_single_skill_inputs(STUDENTS)
    observed = bkt.group_observations(offsets, np.array(history), *rest, 1)
    parameters = np.array([parameters])
    likelihood, counts = bkt.fit_chains(*observed, parameters, prior[None], iterations)
    return parameters[0], likelihood[0], counts[0]


@pytest.mark.parametrize("history", [(0, 0, 0), (2, 1, 0)])
@pytest.mark.parametrize("forget", [0, 0.07])
def test_em_step_equals_enumeration(forget, history):
    start = [0.4, 0.2, forget, 0.25, 0.1]
    prior = np.array([start, np.ones(5)])
    expected_likelihood, expected_counts = 0.0, prior.copy()
    for answers, skipped in zip(STUDENTS, history, strict=True):
        likelihood, counts = sum_over_paths(answers, start, skipped)
        history_likelihood = sum_over_paths(answers[:skipped], start)[0] if skipped else 1
        expected_likelihood += np.log(likelihood / history_likelihood)
        expected_counts += counts
    _, likelihood, counts = fit_chain(start, prior, 1, history)
    assert likelihood == pytest.approx(expected_likelihood)
    np.testing.assert_allclose(counts, expected_counts)
    stepped, _, _ = fit_chain(start, prior, 2, history)  # the last iteration only scores
    np.testing.assert_allclose(stepped, expected_counts[0] / expected_counts[1])


def test_em_converges_to_fixed_point():
    start = [0.4, 0.2, 0.07, 0.25, 0.1]
    prior = 3 * np.array([start, np.ones(5)])
    actual, _, _ = fit_chain(start, prior, 300)
    successes, trials = prior + sum(sum_over_paths(answers, actual)[1] for answers in STUDENTS)
    np.testing.assert_allclose(actual, successes / trials, atol=0.005)


@pytest.mark.slow
def test_filter_chains_returns_conditional_probabilities():
    parameters = np.array([0.4, 0.2, 0.07, 0.25, 0.1])
    expected = []
    for answers in STUDENTS:
        for t in range(len(answers)):
            if_wrong, if_correct = (
                sum_over_paths([*answers[:t], a], parameters)[0] for a in (0, 1)
            )
            expected.append(if_correct / (if_wrong + if_correct))
    offsets, *rest = make_single_skill_inputs(STUDENTS)
    known = parameters[[bkt.PRIOR]]
    actual = bkt.filter_chains(offsets, np.arange(offsets[-1]), *rest, parameters[None], known)
    np.testing.assert_allclose(actual, expected)

"""GIKT against its formulas, on dense matrices and padded histories."""

import numpy as np
import pandas as pd
import pytest
import torch
from formulas import Padded
from formulas.gikt import compute_gikt, score_candidates

import graphkt as kt

DIM = 6
# With 1, 2 or 4 skills, the order in which they fill 4 slots does not matter.
SKILLS = ["a", "a", "b", "a;b", "c;d", "a;b;c;d", "d", ""]
LENGTHS = [17, 1, 9]


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    rows = sum(LENGTHS)
    questions = rng.permutation(np.arange(rows) % len(SKILLS))
    columns = {
        "student": np.repeat(["s0", "s1", "s2"], LENGTHS),
        "question": [f"q{index}" for index in questions],
        "skills": np.array(SKILLS)[questions],
        "correct": rng.integers(2, size=rows),
        "step": np.cumsum(rng.random(rows) < 0.7),
    }
    return kt.read_log(pd.DataFrame(columns))


def compute_question_vectors(encoder, tags):
    """Return each question's x concatenated with those of its skills."""
    x, skills = (
        encoder.inputs[encoder.node_types.index(node_type)](
            encoder.graph.features[node_type], np.arange(node_count)
        )
        for node_type, node_count in zip(("question", "skill"), tags.shape, strict=True)
    )
    for linear in encoder.network.rounds:
        previous_x, previous_skills = x, skills
        x = linear(x + tags @ skills / tags.sum(1, keepdim=True).clamp(min=1)).tanh()
        skills = linear(skills + tags.T @ previous_x / tags.sum(0)[:, None]).tanh()
    sets = []
    for question_vector, is_tag in zip(x, tags.bool(), strict=True):
        related = list(previous_skills[is_tag]) or [question_vector]
        sets.append(torch.cat([question_vector, *(related * 4)[:4]]))
    return torch.stack(sets)


@pytest.mark.slow
@pytest.mark.parametrize(("hops", "recap"), [(3, 2), (1, 3), (2, 0)])
def test_gikt_equals_its_formulas_in_values_and_gradients(log, hops, recap):
    settings = {"hops": hops, "recap": recap, "neighbours": len(SKILLS), "context": 7}
    model = kt.GIKT(DIM, bound=0.3, max_epochs=1, device="cpu", **settings).fit(log)
    network = model._build_network().eval()
    torch.manual_seed(0)
    weights = [torch.nn.init.normal_(weight, std=0.5) for weight in network.parameters()]
    actual, _ = network.head(
        network.encoder(np.arange(len(SKILLS))),
        torch.tensor(log.correct).float()[:, None],
        kt.nn.Sequences(np.cumsum([0, *LENGTHS]), log.horizon),
        index=log.question,
    )
    data = Padded(model, log)
    tags = torch.tensor(log.catalog.build_tag_matrix().toarray()).float()
    vectors = compute_question_vectors(network.encoder, tags)[data.q]
    expected = compute_gikt(model, network, data, vectors)[0][data.real]
    candidate_counts = score_candidates(model, vectors[..., :DIM], data)[data.real].count_nonzero(1)
    assert candidate_counts.min() == 0 and candidate_counts.max() > recap
    assert (log.horizon != np.arange(len(log))).any()
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), weights) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_gikt_question_vector_does_not_depend_on_batch():
    log = kt.datasets.Simulated(students=10).log
    model = kt.GIKT(DIM, neighbours=2, max_epochs=1, device="cpu").fit(log)
    encoder = model._runner.vectors.encoder
    individual_vectors = torch.cat([encoder(np.array([index])) for index in range(10)])
    np.testing.assert_allclose(individual_vectors.detach(), model.embeddings()[:10], atol=1e-6)

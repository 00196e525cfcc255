import itertools

import numpy as np
import pytest
import torch

import graphkt as kt
from graphkt.graph.edge_types import TESTS
from graphkt.graph.hetero_data import to_incidence_matrix
from graphkt.nn import tags


@pytest.fixture
def graph():
    torch.manual_seed(0)
    return kt.datasets.Simulated(students=2, questions=7, skills=5).log.graph


def create_random_pebg(graph, **settings):
    pebg = kt.nn.PEBG(graph, dim=6, vertex_dim=4, dropout=0, **settings)
    for parameter in pebg.parameters():
        torch.nn.init.normal_(parameter)
    return pebg.requires_grad_(False)


def compute_reference(pebg, graph, difficulty):
    """The paper's equations 1 to 17, one question and one output at a time."""
    r, q, s = (
        torch.tensor(to_incidence_matrix(graph).toarray()),
        pebg.question.weight,
        pebg.skill.weight,
    )

    def compute_cross_entropy(scores, labels):
        probability = scores.double().sigmoid()
        return -(labels * probability.log() + (1 - labels) * (1 - probability).log()).mean().float()

    e = torch.zeros(len(q), 6)
    for i, k in itertools.product(range(len(q)), range(6)):
        z = torch.stack([q[i], s[r[i] == 1].mean(0), pebg.attribute(graph["question"].x[i])])
        theta = pebg.fuse.theta[:, k]
        quadratic = sum(theta[a] * theta[b] * (z[a] @ z[b]) for a in range(3) for b in range(3))
        e[i, k] = (
            (pebg.fuse.linear.weight[k].view(3, 4) * z).sum() + quadratic + pebg.fuse.linear.bias[k]
        ).relu()
    return e, {
        "difficulty": ((pebg.read_out(e)[:, 0] - difficulty) ** 2).mean(),
        "explicit": compute_cross_entropy(q @ s.T, r),
        "question_similarity": compute_cross_entropy(q @ q.T, (r @ r.T > 0).float()),
        "skill_similarity": compute_cross_entropy(s @ s.T, (r.T @ r > 0).float()),
    }


def test_pebg_matches_paper_formulas(graph):
    pebg, difficulty = create_random_pebg(graph, lam=0.3), torch.rand(7)
    embeddings, terms = compute_reference(pebg, graph, difficulty)
    torch.testing.assert_close(pebg(), embeddings, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(pebg.losses(difficulty), terms)
    torch.testing.assert_close(
        pebg.loss(difficulty), 0.7 * terms.pop("difficulty") + 0.3 * sum(terms.values())
    )


def test_sampled_losses_are_unbiased(graph, monkeypatch):
    pebg, difficulty = create_random_pebg(graph), torch.rand(7)
    sampled_losses = []
    for questions, skills in itertools.product(
        itertools.combinations(range(7), 3), itertools.combinations(range(5), 2)
    ):
        monkeypatch.setattr(pebg.relations, "sample_skills", lambda skills=skills: np.array(skills))
        sampled_losses.append(pebg.losses(difficulty, torch.tensor(questions)))
    means = {
        name: torch.stack([terms[name] for terms in sampled_losses]).mean()
        for name in sampled_losses[0]
    }
    torch.testing.assert_close(means, compute_reference(pebg, graph, difficulty)[1])


def test_sample_skills_is_uniform(graph, monkeypatch):
    monkeypatch.setattr(tags, "MAX_SKILLS_PER_BATCH", 2)
    samples = np.array(
        [sampler.sample_skills() for sampler in [tags.Tags(to_incidence_matrix(graph))] * 1000]
    )
    assert (samples[:, 0] < samples[:, 1]).all()
    np.testing.assert_allclose(np.bincount(samples.ravel()), 400, rtol=0.15)


def test_ablations_remove_their_terms_and_layers(graph):
    difficulty = torch.rand(7)
    assert set(create_random_pebg(graph, explicit=False).losses(difficulty)) == {
        "difficulty",
        "question_similarity",
        "skill_similarity",
    }
    assert set(create_random_pebg(graph, implicit=False).losses(difficulty)) == {
        "difficulty",
        "explicit",
    }
    concat, dense = (
        create_random_pebg(graph, fusion="concat"),
        create_random_pebg(graph, fusion="dense"),
    )
    torch.testing.assert_close(concat()[:, :4], concat.question.weight)
    concat.load_state_dict(
        {
            k: v
            for k, v in dense.state_dict().items()
            if k.startswith(("question", "skill", "attr"))
        },
        strict=False,
    )
    torch.testing.assert_close(dense(), dense.fuse[1](concat()).relu())


@pytest.mark.slow
def test_pebg_trains_in_custom_loop():
    torch.manual_seed(0)
    dataset = kt.datasets.Simulated(students=2, questions=60, skills=6)
    pebg, difficulty = kt.nn.PEBG(dataset[0]), torch.tensor(dataset.difficulty.to_numpy()).float()
    optimizer = torch.optim.Adam(pebg.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        pebg.loss(difficulty, torch.randperm(60)[:30]).backward()
        optimizer.step()
    linked = (pebg.question.weight @ pebg.skill.weight.T > 0).numpy()
    assert (linked == to_incidence_matrix(dataset[0]).toarray()).mean() > 0.95
    assert pebg.eval().losses(difficulty)["difficulty"] < 0.1 * difficulty.var()


def compute_pair_entropy(vectors, similar):
    return torch.nn.functional.binary_cross_entropy((vectors @ vectors.T).sigmoid(), similar)


def test_complete_implicit_edges_match_losses_from_tags(graph):
    question, _ = graph[TESTS].edge_index
    graph[TESTS].edge_index = graph[TESTS].edge_index[:, question != 2]  # one without skills
    with_edges = kt.transforms.AddImplicitEdges()(graph)
    batch = torch.randn(4, 3), torch.tensor([5, 2, 0, 3]), torch.randn(3, 3), np.array([4, 0, 1])
    derived = kt.nn.PEBGLoss(graph)(*batch)
    assert len(derived) == 3
    torch.testing.assert_close(kt.nn.PEBGLoss(with_edges)(*batch), derived)


@pytest.mark.parametrize(("node", "other"), [("question", "skill"), ("skill", "question")])
def test_edited_implicit_edges_are_loss_targets(graph, node, other):
    pebg, difficulty = create_random_pebg(graph), torch.rand(7)
    derived = pebg.losses(difficulty)
    graph[node, "similar", node].edge_index = torch.tensor([[0, 3, 3], [4, 1, 1]])
    edited = create_random_pebg(graph)
    edited.load_state_dict(pebg.state_dict())
    terms = edited.losses(difficulty)
    vectors = getattr(pebg, node).weight.double()
    similar = torch.eye(len(vectors)).double()
    similar[[0, 4, 3, 1], [4, 0, 1, 3]] = 1
    torch.testing.assert_close(
        terms[f"{node}_similarity"], compute_pair_entropy(vectors, similar).float()
    )
    assert terms[f"{other}_similarity"] == derived[f"{other}_similarity"]


def test_loss_accepts_permuted_indices_or_mask(graph):
    loss, q, s = kt.nn.PEBGLoss(graph), torch.randn(7, 3), torch.randn(5, 3)
    expected = loss(q, torch.ones(7, dtype=torch.bool), s, loss.sample_skills())
    questions, skills = torch.randperm(7), torch.tensor([3, 0, 4, 2, 1])
    torch.testing.assert_close(loss(q[questions], questions, s[skills], skills), expected)
    with pytest.raises(kt.ArgumentError, match="need a vector each"):
        loss(q, questions[:3], s, skills)


@pytest.mark.parametrize("fusion", ["product", "concat", "dense"])
def test_reset_parameters_reinitializes_every_weight(graph, fusion):
    pebg = kt.nn.PEBG(graph, fusion=fusion)
    initial_std = {
        name: weight.std(correction=0).item() for name, weight in pebg.state_dict().items()
    }
    for parameter in pebg.parameters():
        torch.nn.init.constant_(parameter, 9)
    pebg.reset_parameters()
    for name, weight in pebg.state_dict().items():
        assert weight.max() < 9
        assert weight.std(correction=0).item() == pytest.approx(initial_std[name], rel=0.3)

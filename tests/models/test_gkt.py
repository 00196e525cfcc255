"""GKT against a dense transcription of its formulas."""

import numpy as np
import pandas as pd
import pytest
import torch

import graphkt as kt

DIM = 5
SKILLS = ["a", "a", "b", "a;b", "c;d", "a;b;c", "d", "", "e"]
LENGTHS = [31, 1, 9]
# With a pair in both directions, a self-loop to ignore, and a skill without edges.
EDGES = {("a", "b"): 3.0, ("b", "a"): 2.0, ("a", "c"): 1.0, ("d", "c"): 0.5, ("d", "d"): 9.0}


@pytest.fixture(scope="module")
def small_log():
    rng, row_count = np.random.default_rng(0), sum(LENGTHS)
    questions = rng.permutation(np.arange(row_count) % len(SKILLS))
    columns = {
        "student": np.repeat(["s0", "s1", "s2"], LENGTHS),
        "question": [f"q{index}" for index in questions],
        "skills": np.array(SKILLS)[questions],
        "correct": rng.integers(2, size=row_count),
        "step": np.cumsum(rng.random(row_count) < 0.7),
    }
    return kt.read_log(pd.DataFrame(columns))


def add_related_edges(graph, weights=None):
    index = [[graph["skill"].ids.index(skill) for skill in pair] for pair in EDGES]
    graph["skill", "related", "skill"].edge_index = torch.tensor(index).T
    graph["skill", "related", "skill"].edge_weight = torch.tensor(weights or [*EDGES.values()])
    return graph


def fit_gkt(log, **settings):
    return kt.GKT("question", DIM, max_epochs=1, validation=0, device="cpu", **settings).fit(log)


def compute_dense_logits(network, log):
    """Apply the formulas to every pair of skills, one answer at a time."""
    head, conv = network.head, network.head.conv
    nodes = ["", *log.graph["skill"].ids]
    adjacency = torch.tensor([[EDGES.get((k, j), 0) * (k != j) for j in nodes] for k in nodes])
    adjacency = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1e-9)
    relations = torch.stack([torch.eye(len(nodes)), adjacency, adjacency.T])
    first_layers, second_layers = conv.hidden.weight.chunk(3), conv.output.weight.chunk(3, 1)
    logits = []
    for _, answers in log.to_frame().groupby("student", sort=False):
        h, step = torch.zeros(len(nodes), DIM), None
        for answer in answers.itertuples():
            if answer.step != step:
                visible, step = h, answer.step
            e = network.encoder.table.weight[log.graph["question"].ids.index(answer.question)]
            tags = [nodes.index(skill) for skill in SKILLS[int(answer.question[1:])].split(";")]
            logits.append(visible[tags].mean(0) @ head.query(e) + head.easiness(e)[0])
            x = (head.interaction.right if answer.correct else head.interaction.wrong)(e)
            inputs, m = (x + head.skills).chunk(3, 1), torch.zeros_like(h)
            for k in tags:
                z = torch.cat([h[k].expand_as(h), h], 1)
                for r, relation in enumerate(relations):
                    f = (z @ first_layers[r].T + inputs[r]).relu() @ second_layers[r].T
                    m = m + relation[k][:, None] * f
            erase, add = conv.erase_add(m).chunk(2, 1)
            updated = conv.cell(m * (1 - erase.sigmoid()) + add.tanh(), h)
            h = torch.where(relations[:, tags].sum((0, 1))[:, None] > 0, updated, h)
    return torch.stack(logits)


def test_logits_and_gradients_equal_dense_formulas(small_log):
    model = fit_gkt(small_log, transform=add_related_edges)
    network, generator = model.get_module(), torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.5, generator=generator)
    (batch,) = model.iter_batches(small_log)
    logits, expected = network(batch), compute_dense_logits(network, small_log)[batch.rows]
    torch.testing.assert_close(logits, expected)
    weights, parameters = torch.randn(len(logits), generator=generator), [*network.parameters()]
    gradients = [torch.autograd.grad(x @ weights, parameters) for x in (logits, expected)]
    assert all(gradient.any() for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


def list_changed_skills(model, question):
    questions, learner = {"a": "q0", "b": "q2", "d": "q6", "e": "q8"}, model.learner()
    before = learner.predict([*questions.values()])
    learner.observe(question, True)
    is_changed = np.asarray(learner.predict([*questions.values()])) != np.asarray(before)
    return "".join(np.array([*questions])[is_changed])


def test_answer_changes_only_its_skill_and_the_neighbours(small_log):
    assert list_changed_skills(fit_gkt(small_log, transform=add_related_edges), "q0") == "ab"
    assert list_changed_skills(fit_gkt(small_log, transform=[]), "q0") == "a"


def test_relation_selects_among_the_edges_of_the_log(small_log):
    add_prerequisites = kt.transforms.AddPrerequisites([("e", "a")])
    log = small_log.with_graph(add_prerequisites(add_related_edges(small_log.graph.clone())))
    assert list_changed_skills(fit_gkt(log), "q0") == "abe"
    assert list_changed_skills(fit_gkt(log, relation="prerequisite_of"), "q0") == "ae"
    with pytest.raises(kt.SettingError, match=r"no relation 'relatd'.*did you mean 'related'"):
        fit_gkt(log, relation="relatd")


def test_negative_weight_is_rejected(small_log):
    with pytest.raises(kt.DataError, match=r"at least 0, got -1\.0 in 'related'"):
        fit_gkt(small_log, transform=lambda graph: add_related_edges(graph, [-1.0, 1, 1, 1, 1]))


def test_default_graph_has_transitions_of_training_answers_only():
    def read_walk(student, skills):
        answers = {"student": student, "question": [*skills], "skills": [*skills]}
        return kt.read_log(pd.DataFrame(answers).assign(correct=[0, 1, 1]))

    model = kt.GKT(max_epochs=1).fit(read_walk("s0", "abc"), valid=read_walk("s1", "cba"))
    graph = model.graph_
    pairs = np.array(graph["skill"].ids)[graph["followed_by"].edge_index.T]
    assert sorted(map("".join, pairs)) == ["ab", "bc"]


@pytest.mark.slow
def test_gpu_fit_runs_eagerly_and_equals_the_cpu(small_log, gpu, capsys):
    settings = {"dim": DIM, "max_epochs": 2, "dropout": 0, "validation": 0}
    on_gpu, on_cpu = (kt.GKT(**settings, device=name).fit(small_log) for name in ("cuda", "cpu"))
    assert "steps run eagerly" in capsys.readouterr().err
    expected = on_cpu.probabilities(small_log)
    np.testing.assert_allclose(on_gpu.probabilities(small_log), expected, atol=1e-4)

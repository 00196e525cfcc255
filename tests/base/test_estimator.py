"""A fitted model is the one that was validated, whatever happens to it later."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import SAGEConv

import graphkt as kt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (kt.DKT(max_epochs=2), {"dim": 128}),
        (kt.DKT(kt.PEBG(max_epochs=2), max_epochs=2), {"embedding": "skill"}),
        (kt.DKVMN(max_epochs=2), {"slots": 30}),
        (kt.GraphKT(max_epochs=2), {"members": 3, "without": ["recurrence"]}),
        (kt.BKT(), {"joint": False}),
        (kt.FM(sweeps=5), {"link": "logit"}),
        (kt.DeepFM(max_epochs=2), {"link": "probit", "rank": 12}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_settings_change_nothing_until_the_next_fit(log, tmp_path, model, changes):
    parts = log.head(8).split(0.25)
    expected = kt.evaluate(copy.deepcopy(model.fit(parts[0])), parts[1])
    first = copy.deepcopy(model).learner().predict("q1")
    model.set_params(**changes).save(tmp_path / "m")
    for unchanged in (model, kt.load(tmp_path / "m")):
        assert kt.evaluate(unchanged, parts[1]) == expected
        assert unchanged.learner().predict("q1") == first
    with pytest.raises(kt.SettingError, match="Set it back"):
        model.partial_fit(parts[1])
    assert kt.evaluate(model.fit(parts[0]), parts[1]).auc != expected.auc


def test_save_ignores_mutation_of_a_setting_after_fit(parts, tmp_path):
    hidden = [4]
    model = kt.DeepFM(hidden=hidden, max_epochs=1).fit(parts[0])
    hidden.append(9)
    model.save(tmp_path / "m")
    assert kt.load(tmp_path / "m").hidden == [4]


def test_partial_fit_accepts_new_training_settings(parts):
    model = kt.DKT(max_epochs=1).fit(parts[0]).set_params(max_epochs=2, validation=0)
    assert len(model.partial_fit(parts[1]).history_) == 2


@pytest.mark.slow
def test_weights_of_another_network_are_rejected(parts, tmp_path, monkeypatch):
    kt.DKT(dim=8, max_epochs=1).fit(parts[0]).save(tmp_path / "m")
    monkeypatch.setattr(kt.DKT, "build_head", lambda self, inputs: kt.nn.DKTHead(inputs, 16))
    with pytest.raises(kt.StoredFileError, match="do not fit the network"):
        kt.load(tmp_path / "m").predict(parts[1])


class Wrapped(kt.nn.Head):
    def __init__(self, first, dim):
        super().__init__()
        self.first, self.head = first, kt.nn.DKTHead(dim, dim)

    def initial_state(self):
        return self.head.initial_state()

    def trace(self, batch, state):
        return self.head.trace(dataclasses.replace(batch, table=self.first(batch.table)), state)


class Normalised(kt.DKT):
    def build_head(self, inputs):
        return Wrapped(torch.nn.BatchNorm1d(inputs), inputs)


class SelfLoops(SAGEConv):
    def forward(self, x):
        return super().forward(x, torch.arange(len(x), device=x.device).expand(2, -1))


class Lazy(kt.DKT):
    def build_head(self, inputs):
        return Wrapped(SelfLoops((-1, -1), inputs), inputs)


@pytest.mark.slow
def test_buffers_are_validated_and_saved_as_they_were_trained(parts, tmp_path):
    model = Normalised(max_epochs=3).fit(*parts)
    model.save(tmp_path / "m")
    loaded = kt.load(tmp_path / "m")
    assert loaded.weights_["head.first.running_var"].max() < 0.5  # it starts at 1
    best = max(epoch["score"] for epoch in model.history_)
    assert kt.evaluate(loaded, parts[1], allow_seen=True).auc == pytest.approx(best, abs=1e-5)


@pytest.mark.slow
def test_lazy_layers_train_load_and_update(parts, tmp_path):
    train, later = parts[0].split(0.1)
    model = Lazy(max_epochs=4).fit(train).partial_fit(later)
    model.save(tmp_path / "m")
    assert (
        kt.evaluate(kt.load(tmp_path / "m"), parts[1]).auc == kt.evaluate(model, parts[1]).auc > 0.6
    )


class Constant(kt.Model):
    def __init__(self, seed=0):
        self.seed = seed

    def learn(self, fit):
        self.mean_ = float(fit.log.correct.mean())


def test_partial_fit_requires_can_update(parts):
    model = Constant().partial_fit(parts[0])
    with pytest.raises(kt.SettingError, match=r"would forget.*can_update"):
        model.partial_fit(parts[1])
    assert model.mean_ == parts[0].correct.mean()


class Counting(Constant):
    """Counts its calls of `trace`, which first runs `hook` if a test has set one."""

    hook = None

    def learn(self, fit):
        if self.seed == 13:
            raise RuntimeError("learn failed")
        super().learn(fit)

    def trace(self, log, items, state):
        if self.hook is not None:
            self.hook()
        self._call_count = getattr(self, "_call_count", 0) + 1
        return np.full(len(log.question), self.mean_), {}


def test_fitted_method_keeps_its_assignments(parts):
    model = Counting().fit(parts[0])
    model.predict(parts[1])
    model.probabilities(parts[1])
    assert model._call_count == 2
    assert not hasattr(model.fit(parts[0]), "_call_count")


def test_refit_during_a_prediction_affects_neither(parts):
    model = Counting().fit(parts[0])
    model.hook = lambda: model.fit(parts[1])
    assert set(model.probabilities(parts[1])) == {parts[0].correct.mean()}
    assert model.mean_ == parts[1].correct.mean()
    assert not hasattr(model, "_call_count")


def test_failed_fit_leaves_the_model_unchanged(parts):
    model = Counting().fit(parts[0]).set_params(seed=13)
    with pytest.raises(RuntimeError, match="learn failed"):
        model.fit(parts[1])
    assert set(model.probabilities(parts[1])) == {parts[0].correct.mean()}


def test_save_without_hashes_keeps_those_of_the_model(parts, tmp_path):
    model = kt.BKT().fit(parts[0])
    model.save(tmp_path / "m", seen=False)
    assert model.count_seen(parts[0]) == len(parts[0])


def test_difficulties_has_error_probability(parts):
    model = kt.BKT().fit(parts[0])
    table = model.difficulties()
    np.testing.assert_allclose(table["error_probability"], 1 - model.learner().predict(table.index))
    assert table["error_probability"].equals(table["difficulty"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [kt.BKT(), kt.DKT(max_epochs=3), kt.LogisticKT(), kt.PFA()],
    ids=lambda m: type(m).__name__,
)
def test_partial_fit_adds_a_tag_without_changing_other_questions(parts, model):
    """The tag reindexes the sets of skills, since q0's is the first."""
    before = model.fit(parts[0]).difficulties()["difficulty"]
    answers = {"student": "new", "question": ["q0", "q7"], "skills": "algebra", "correct": [1, 0]}
    table = model.partial_fit(kt.read_log(pd.DataFrame(answers))).difficulties()
    assert "algebra" in table.loc["q0", "skills"]
    assert model.learner().mastery()["algebra"] == pytest.approx(
        1 - before[["q0", "q7"]].mean(), abs=0.1
    )
    np.testing.assert_allclose(
        table["difficulty"].drop(["q0", "q7"]), before.drop(["q0", "q7"]), atol=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dkt-q", "dkvmn-q", "dhkt"])
def test_three_answers_do_not_worsen_a_new_question(name, monkeypatch):
    monkeypatch.setattr("graphkt.tutoring.tutor._MAX_FIT_ROWS", 200)  # mastery is not under test
    train, test = kt.datasets.Simulated(students=300, questions=100).log.split(0.4)
    frame, new = train.to_frame(), [f"q{n}" for n in range(0, 100, 5)]
    is_new = frame["question"].isin(new)
    is_queried = test.to_frame()["question"].isin(new).to_numpy()
    model = kt.models.create(name, max_epochs=6).fit(kt.read_log(frame[~is_new]))
    before = kt.metrics.log_loss(test.correct[is_queried], model.probabilities(test)[is_queried])
    model.partial_fit(kt.read_log(frame[is_new].groupby("question").head(3), cohort="new"))
    after = kt.metrics.log_loss(test.correct[is_queried], model.probabilities(test)[is_queried])
    # DHKT then reads the question's own skill vectors, instead of those of similar questions.
    assert after < before + (0.003 if name == "dhkt" else 0.0002)


@pytest.mark.parametrize(
    "model", [kt.KTM(sweeps=5), kt.DeepFM(max_epochs=1)], ids=["KTM", "DeepFM"]
)
def test_split_method_does_not_change_features(log, model):
    fields = [model.fit(part).encoder_.names for part in (log.split(0.2, by="time")[0], log)]
    assert fields[0] == fields[1]


def test_hidden_layer_works_with_both_embeddings(log):
    train = log.head(3)
    for embedding, default in (("skill", False), (kt.PEBG(max_epochs=1), True)):
        for hidden_layer in (None, False, True):
            model = kt.DKT(embedding, hidden_layer=hidden_layer, max_epochs=1).fit(train)
            expected = default if hidden_layer is None else hidden_layer
            assert ("head.mix.weight" in model.weights_) == expected

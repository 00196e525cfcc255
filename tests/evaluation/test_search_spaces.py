import numpy as np
import pytest
from scipy import stats

import graphkt as kt
from graphkt.evaluation.samplers import RandomSampler

optuna = pytest.importorskip("optuna")


@pytest.fixture
def fitted_settings(monkeypatch):
    """The settings of each fit of a DKT, which trains nothing and scores best at `lr=0.01`."""
    settings = []

    def record_fit(self, log):
        settings.append(self.get_params())
        return self

    def predict(self, log):
        noise = np.random.default_rng(0).normal(size=len(log.correct))
        return 1 / (1 + np.exp(noise * (1 + abs(np.log(self.lr / 0.01))) - log.correct))

    monkeypatch.setattr(kt.DKT, "fit", record_fit)
    monkeypatch.setattr(kt.DKT, "probabilities", predict)
    return settings


def assert_table_has_fitted_settings(tuning, fitted_settings):
    table = tuning.trials.drop(columns="score")
    expected = [{name: settings[name] for name in table} for settings in fitted_settings]
    assert [*table.to_dict("records"), tuning.settings] == expected


@pytest.mark.slow
def test_dict_space_draws_from_each_kind_of_values(log, fitted_settings):
    space = {
        "lr": stats.loguniform(1e-3, 0.1),
        "dim": range(8, 25, 8),
        "patience": stats.randint(4, 6),
        "dropout": optuna.distributions.FloatDistribution(0.3, 0.4),
        "max_epochs": optuna.distributions.IntDistribution(2, 6, step=2),
        "finetune": optuna.distributions.CategoricalDistribution([True]),
        "batch_size": np.array([32, 48]),
        "embedding__neighbours": [[2], [3, 3]],
    }
    tuning = kt.tune(kt.DKT(kt.GNN(), lr=1.0), log, trials=12, space=space)
    assert tuning.trials.columns.tolist() == ["score", *space]
    assert_table_has_fitted_settings(tuning, fitted_settings)
    assert tuning.trials["batch_size"][0] is None
    drawn = tuning.trials[1:]
    assert drawn["lr"].between(1e-3, 0.1).all() and drawn["dropout"].between(0.3, 0.4).all()
    assert set(drawn["dim"]) == {8, 16, 24} and set(drawn["patience"]) == {4, 5}
    assert set(drawn["max_epochs"]) == {2, 4, 6} and set(drawn["batch_size"]) == {32, 48}
    assert set(map(tuple, drawn["embedding__neighbours"])) == {(2,), (3, 3)}
    assert tuning.model.lr == min(drawn["lr"], key=lambda lr: abs(np.log(lr / 0.01)))
    tuning.model._check_settings()


def test_conditional_function_space_reports_used_values(log, fitted_settings):
    def suggest_settings(trial):
        settings = {"lr": trial.suggest_float("lr", 1e-3, 0.1, log=True)}
        if trial.number % 2:
            settings["dim"] = trial.suggest_int("dim", 4, 8)
        return settings

    tuning = kt.tune(kt.DKT(dim=20), log, trials=4, space=suggest_settings)
    assert (tuning.trials["dim"] == 20).tolist() == [True, False, True, False]
    assert_table_has_fitted_settings(tuning, fitted_settings)


def test_nested_name_does_not_modify_estimators_in_space(log, fitted_settings):
    embedding = kt.GNN(dim=7)
    space = {"embedding": [embedding], "embedding__dim": [3], "lr": [0.01]}
    tuning = kt.tune(kt.DKT(), log, trials=2, space=space)
    assert (tuning.model.embedding.dim, embedding.dim) == (3, 7)
    assert tuning.trials["embedding"][0] == "skill"


def test_single_trial_reports_given_settings(log, fitted_settings):
    tuning = kt.tune(kt.DKT(kt.GNN(dim=12), lr=0.5), log, trials=1)
    assert (tuning.settings["lr"], tuning.settings["embedding__dim"]) == (0.5, 12)
    assert_table_has_fitted_settings(tuning, fitted_settings)


def test_default_space_draws_embedding_settings_separately(log, fitted_settings):
    model = kt.DKT(kt.GNN())
    tuning = kt.tune(model, log, trials=10)
    assert_table_has_fitted_settings(tuning, fitted_settings)
    random_draws = list(map(RandomSampler(model, seed=0).sample_settings, range(1, 20)))
    for draws in (tuning.trials[1:].to_dict("records"), random_draws):
        pairs = {(settings["dim"], settings["embedding__dim"]) for settings in draws}
        assert len(pairs) > 3  # the count if both shared a draw
    fixed_sampler = RandomSampler(model, seed=0, fixed=["embedding__dim"])
    assert "embedding__dim" not in fixed_sampler.sample_settings(1)


def test_model_space_overrides_embedding_space(log, fitted_settings, monkeypatch):
    def suggest_settings(self, trial):
        return {"embedding__dim": trial.suggest_categorical("embedding__dim", [5])}

    monkeypatch.setattr(kt.DKT, "search_space", suggest_settings)
    table = kt.tune(kt.DKT(kt.GNN(dim=4)), log, trials=2).trials
    assert table.drop(columns="score").to_dict("list") == {"embedding__dim": [4, 5]}


@pytest.mark.slow
def test_default_space_skips_fitted_embedding(log):
    embedding = kt.PEBG(dim=4, max_epochs=1)
    sampler = RandomSampler(kt.DKT(embedding), seed=0)
    assert "embedding__dim" in sampler.sample_settings(1)
    embedding.fit(log.head(3))
    assert not any("__" in name for name in sampler.sample_settings(1))


def test_space_tunes_a_model_without_search_space(log):
    class UntunablePFA(kt.PFA):
        search_space = kt.Model.search_space

    with pytest.raises(kt.SettingError, match="search_space"):
        kt.tune(UntunablePFA(), log)
    tuning = kt.tune(UntunablePFA(l2=1e6), log, trials=2, space={"l2": [1.0]})
    assert tuning.trials["l2"].tolist() == [1e6, 1.0]
    assert tuning.settings == {"l2": 1.0}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"dropuot": [0.1]}, "no setting 'dropuot'; did you mean 'dropout'"),
        ({"embedding__dims": [8]}, "did you mean 'embedding__dim'"),
        ({"lr": 0.1}, r"space\['lr'\] must be a non-empty list"),
        ({"lr": []}, r"space\['lr'\] must be a non-empty list"),
        ({"embedding": "skill"}, "must be a non-empty list"),
        ({"lr": (1e-3, 0.1)}, "two choices or an interval"),
        ({1: [2]}, "each name in space must be text"),
        ({}, "at least one setting"),
        (lambda trial: None, "at least one setting, got None"),
        (["lr"], "space must be a dict or a function"),
    ],
)
def test_invalid_space_raises_before_any_fit(log, fitted_settings, space, message):
    with pytest.raises(kt.SettingError, match=message):
        kt.tune(kt.DKT(kt.GNN()), log, space=space)
    assert fitted_settings == []

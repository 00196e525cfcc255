import dataclasses
import functools
import importlib
import pkgutil
import random
import traceback
from unittest import SkipTest

import numpy as np
import pytest

import graphkt as kt
from graphkt import checks, models
from graphkt.checks.context import check as check_decorator
from graphkt.checks.outcomes import OUTCOMES, flip_outcome_columns
from graphkt.data import Labels
from graphkt.models.variation_base import VariationModel

FAST_SETTINGS = {
    "max_epochs": 6,
    "embedding__max_epochs": 20,
    "members": 2,
    "sweeps": 40,
    "trees": 60,
}
# A few large steps of a small network. Its context is shorter than most histories.
SMALL_SETTINGS = {
    "dim": 16,
    "context": 12,
    "slots": 5,
    "max_epochs": 4,
    "batch_size": 384,
    "lr": 0.02,
}
# DeepFM takes 40 steps in an epoch of any log, and the ensemble runs six samplers.
SHORT_SCHEDULES = {
    "deepfm": {"max_epochs": 3},
    "slam-ensemble": {"max_epochs": 2, "sweeps": 20, "trees": 30},
}
# A GPU has different dropout masks and rounding, which could fail a check at random.
DETERMINISTIC = {"dropout": 0, "embedding__dropout": 0}
EXTRA = {
    "finetuned-raw-pebg": lambda: kt.DKT(kt.PEBG(difficulty="raw"), finetune=True),
    "deep-pebg-sakt": lambda: kt.SAKT(kt.PEBG(), layers=2),
    "gnn-graphkt": lambda: kt.GraphKT(embedding=kt.GNN(), refit=False, batch_size=384),
    "logit-fm": lambda: kt.FM(rank=2, link="logit"),
    "forgetting-bkt": lambda: kt.BKT(forgets=True),
}


def create_model(name):
    return EXTRA[name]() if name in EXTRA else models.create(name)


@functools.cache
def get_context(name, small=True, deterministic=False):
    model = create_model(name)
    overrides = dict(FAST_SETTINGS)
    if small:
        # GraphKT starts from its prior only at its own size.
        is_resizable = isinstance(model, kt.SequenceModel) and not isinstance(model, kt.GraphKT)
        overrides |= SMALL_SETTINGS if is_resizable else SHORT_SCHEDULES.get(name, {})
    if deterministic:
        overrides |= DETERMINISTIC
    settings = {name: value for name, value in overrides.items() if name in model.get_params()}
    return checks.CheckContext(model.set_params(**settings))


def get_context_for_check(name, check, deterministic=False):
    # A model's confidence depends on its default size and rate, and those fits are tiny anyway.
    needs_defaults = check is checks.overconfidence.check_small_sample_confidence
    return get_context(name, not needs_defaults, deterministic)


@pytest.mark.slow
@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", [*models.MODELS, *EXTRA])
def test_model_passes_check(name, check):
    check(get_context_for_check(name, check))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [name for name in [*models.MODELS, *EXTRA] if "device" in create_model(name).get_params()],
)
def test_model_passes_all_checks_on_gpu(name):
    assert get_context(name).on_gpu
    failures = []
    for check in checks.CHECKS:
        try:
            check(get_context_for_check(name, check, deterministic=True))
        except SkipTest as reason:
            print(f"skipped {check.__name__}: {reason}")
        except Exception as error:
            traceback.print_exc()
            failures.append(f"{check.__name__}: {error!r}")
    if failures:
        pytest.fail("\n".join(failures))


def test_model_registry_lists_every_public_model():
    modules = [
        importlib.import_module(f"graphkt.models.{module.name}")
        for module in pkgutil.iter_modules(models.__path__)
    ]
    classes = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, kt.Model)
    }
    concrete = {
        cls.__name__
        for cls in classes
        if cls.__init__ is not object.__init__
        and cls.__name__[0] != "_"
        and cls not in (kt.SequenceModel, VariationModel)
    }
    assert concrete == {cls for _, cls, _ in models.MODELS.values()} <= set(kt.__all__)


def list_failed_checks(model):
    with pytest.raises(AssertionError) as failure:
        checks.check_model(model)
    return {line.partition(":")[0] for line in str(failure.value).splitlines()[1:]}


class LabelLeak(kt.BKT):
    """Mixes each label into its own prediction."""

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        return 0.9 * probabilities + 0.1 * log.correct, state


class DifficultyLeak(kt.BKT):
    """The PEBG code's leak: a question's rate of right answers includes the test students."""

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        rate = np.bincount(log.question, log.correct) / np.maximum(np.bincount(log.question), 1)
        return (probabilities + rate[log.question]) / 2, state


@pytest.mark.slow
@pytest.mark.parametrize("model", [LabelLeak(), DifficultyLeak()], ids=repr)
def test_check_model_detects_leak(model):
    assert {"check_random_label_auc", "check_causality"} <= list_failed_checks(model)


def read_outcome(log, column):
    """Return `column` scaled to [0, 1], or zeros if `log` lacks it."""
    values = log.columns.get(column, np.zeros(len(log.question)))
    return values.to_strings() == "a" if isinstance(values, Labels) else values / (1 + values)


class OutcomeLeak(kt.BKT):
    """Mixes in `column` of the same row, the previous row, or the last visible row."""

    def __init__(self, column="score", row="own", seed=0):
        super().__init__(seed=seed)
        self.column = column
        self.row = row

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        row_index = np.arange(len(probabilities))
        rows = {"own": row_index, "before": row_index - 1, "visible": log.horizon - 1}[self.row]
        read = read_outcome(log, self.column)[rows] * (rows >= log.offsets[log.student])
        return 0.9 * probabilities + 0.1 * read, state


@pytest.mark.parametrize("column", OUTCOMES[1:])
def test_checks_detect_outcome_of_same_row(column):
    leaky = checks.CheckContext(OutcomeLeak(column, "own"))
    with pytest.raises(AssertionError, match=f"reaches prediction 0.*{column}"):
        checks.leaks.check_causality(leaky)
    with pytest.raises(AssertionError, match="online prediction"):
        checks.contract.check_online_equals_batch(leaky)


@pytest.mark.parametrize("column", OUTCOMES[1:])
def test_checks_detect_outcome_of_same_step(column):
    leaky = checks.CheckContext(OutcomeLeak(column, "before"))
    checks.leaks.check_causality(leaky)
    with pytest.raises(AssertionError, match="one step see each other"):
        checks.leaks.check_step_and_blind_masking(leaky)


@pytest.mark.parametrize("column", OUTCOMES[1:])
def test_checks_allow_outcomes_of_earlier_steps(column):
    leak_free = checks.CheckContext(OutcomeLeak(column, "visible"))
    checks.leaks.check_causality(leak_free)
    checks.leaks.check_step_and_blind_masking(leak_free)
    checks.leaks.check_student_independence(leak_free)


@pytest.mark.parametrize("column", OUTCOMES[2:])
def test_simulated_outcome_determines_label(column):
    frame = get_context("bkt").log.to_frame()
    assert (frame.groupby(column)["correct"].nunique() == 1).all()


def test_label_flip_changes_all_outcomes_of_selected_rows_only():
    log = get_context("bkt").test
    rows = log.position >= 7
    changed = flip_outcome_columns(log, rows).to_frame(OUTCOMES) != log.to_frame(OUTCOMES)
    assert changed.eq(rows, axis=0).all(axis=None)


def test_online_check_passes_outcomes_to_observe_only(monkeypatch):
    outcome_keywords = {"observe": [], "predict": []}
    learner = type(get_context("bkt").fitted.learner())

    def wrap_method(name):
        method = getattr(learner, name)

        def call(self, *arguments, **columns):
            outcome_keywords[name].append(columns.keys() & OUTCOMES)
            return method(self, *arguments, **columns)

        return call

    for name in outcome_keywords:
        monkeypatch.setattr(learner, name, wrap_method(name))
    checks.contract.check_online_equals_batch(get_context("bkt"))
    assert outcome_keywords["observe"] == [set(OUTCOMES)] * 30
    assert not any(outcome_keywords["predict"])


class TrainingMean(kt.Model):
    """Predicts the training accuracy, with the pseudo-counts `right` and `wrong`."""

    def __init__(self, right=0, wrong=0, seed=0):
        self.right = right
        self.wrong = wrong
        self.seed = seed

    def learn(self, fit):
        answers = len(fit.log) + self.right + self.wrong
        self.mean_ = float((fit.log.correct.sum() + self.right) / answers)

    def trace(self, log, items, state):
        return np.full(len(log.question), self.mean_), {}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [(1, 0, "1 right answer of 1 student.*1.0000"), (0, 1, "1 wrong answer of 1 student.*0.0000")],
)
def test_overconfidence_check_detects_extreme_probabilities(right, wrong, message):
    check = checks.overconfidence.check_small_sample_confidence
    check(checks.CheckContext(TrainingMean(1, 1)))
    with pytest.raises(AssertionError, match=message):
        check(checks.CheckContext(TrainingMean(right, wrong)))


class ClassAverage(kt.BKT):
    """Mixes in the mean of all students' first answers, which are never later ones."""

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        if log.num_students < 20:
            return probabilities, state
        biased = 0.9 * probabilities + 0.1 * log.correct[log.position == 0].mean()
        return np.where(log.horizon > log.offsets[log.student], biased, probabilities), state


@pytest.mark.slow
def test_leak_between_test_students_fails_exactly_one_check():
    assert list_failed_checks(ClassAverage()) == {"check_student_independence"}


class LearnsWhilePredicting(kt.BKT):
    """Stores the accuracy of each log that it predicts, for the next call."""

    def learn(self, fit):
        super().learn(fit)
        self.means_ = [0.5]

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        previous_mean = np.mean(self.means_)
        self.means_.append(float(log.correct.mean()))
        return 0.9 * probabilities + 0.1 * previous_mean, state


def test_checks_detect_mutation_during_prediction():
    with pytest.raises(AssertionError, match="predicting changed the model"):
        checks.leaks.check_student_independence(checks.CheckContext(LearnsWhilePredicting()))


class Unseeded(kt.BKT):
    """Draws from Python's global generator, and may restore its state afterwards."""

    restores = False

    def learn(self, fit):
        super().learn(fit)
        state = random.getstate()
        self.parameters_[:, 1] *= random.uniform(0.5, 1)
        if self.restores:
            random.setstate(state)


@pytest.mark.parametrize(
    ("restores", "message"), [(False, "caller's random state"), (True, "another model")]
)
def test_seed_check_detects_global_random_state(restores, message, monkeypatch):
    monkeypatch.setattr(Unseeded, "restores", restores)
    with pytest.raises(AssertionError, match=message):
        checks.contract.check_random_state_isolation(checks.CheckContext(Unseeded()))


class DiscardsPreviousFit(kt.BKT):
    def learn(self, fit):
        super().learn(dataclasses.replace(fit, previous=None))


@pytest.mark.slow
def test_check_model_detects_forgetting():
    with pytest.raises(AssertionError, match=r"check_partial_fit_retention.*it forgets"):
        checks.check_model(DiscardsPreviousFit())


class LastAnswerOnly(kt.BKT):
    """Predicts from the last visible label alone, and uses nothing that was fitted."""

    def trace(self, log, items, state):
        has_history = log.horizon > log.offsets[log.student]
        return np.where(has_history, 0.57 + 0.15 * log.correct[log.horizon - 1], 0.67), {}


class Miscalibrated(kt.BKT):
    """Ranks the answers as BKT does, with probabilities that are far too low."""

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        return probabilities**4, state


@pytest.mark.parametrize(
    ("model", "message"),
    [(LastAnswerOnly(), "AUC.*a mean by skill gives 0.63"), (Miscalibrated(), "log loss")],
    ids=["last answer only", "miscalibrated"],
)
def test_learning_check_rejects_model_below_baseline(model, message):
    with pytest.raises(AssertionError, match=message):
        checks.contract.check_baseline_performance(checks.CheckContext(model))


def test_large_test_has_new_students_and_the_same_question_difficulties():
    small, large = get_context("bkt").log.to_frame(), get_context("bkt").large_test.to_frame()
    assert not set(small["student"]) & set(large["student"])
    rates = [frame.groupby("question")["correct"].mean() for frame in (small, large)]
    assert rates[0].corr(rates[1]) > 0.85


class TrainsOnValidationAnswers(kt.GraphKT):
    """Its question statistics hold the validation labels, and are not cross-fitted."""

    def _train(self, fit, log, valid, epochs, name):
        return super()._train(fit, fit.log, valid, epochs, name)

    def _build_row_inputs(self, log, items, states, training):
        return super()._build_row_inputs(log, items, states, training=False)


@pytest.mark.slow
def test_validation_auc_check_detects_leak_in_graphkt():
    leaky = checks.CheckContext(TrainsOnValidationAnswers(max_epochs=1, refit=False))
    with pytest.raises(AssertionError, match="validation AUC is not near"):
        checks.leaks.check_random_label_validation_auc(leaky)


def test_contexts_share_no_simulated_data():
    first, second = (checks.CheckContext(kt.BKT()) for _ in range(2))
    for name in ("log", "large_test"):
        labels = [getattr(context, name).correct for context in (first, second)]
        np.testing.assert_array_equal(*labels)
        assert not np.shares_memory(*labels)


@pytest.mark.slow
def test_update_check_passes_without_dropout():
    context = get_context("deep-pebg-sakt", deterministic=True)
    checks.partial_fit.check_partial_fit_new_ids(context)


class ReversedByUpdate(kt.BKT):
    def learn(self, fit):
        super().learn(fit)
        self.is_updated_ = fit.previous is not None

    def trace(self, log, items, state):
        probabilities, state = super().trace(log, items, state)
        return 1 - probabilities if self.is_updated_ else probabilities, state


def test_update_check_detects_loss_of_auc():
    with pytest.raises(AssertionError, match="partial_fit took AUC"):
        checks.partial_fit.check_partial_fit_new_ids(checks.CheckContext(ReversedByUpdate()))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("check_partial_fit_retention", "can_update is False"),
        ("check_partial_fit_new_tags", "can_update is False"),
        ("check_sharp_attention_causality", "not a SequenceModel"),
        ("check_random_label_validation_auc", "no validation score"),
    ],
)
def test_inapplicable_check_is_skipped_and_reported(name, reason, monkeypatch, capsys):
    (check,) = (check for check in checks.CHECKS if check.__name__ == name)
    with pytest.raises(SkipTest, match=reason):
        check(checks.CheckContext(TrainingMean(1, 1)))
    monkeypatch.setattr("graphkt.checks.context.CHECKS", [check])
    checks.check_model(TrainingMean(1, 1))
    assert f"skipped {name}: " in capsys.readouterr().err


def test_leak_error_inside_a_check_is_listed_as_its_failure(monkeypatch):
    monkeypatch.setattr("graphkt.checks.context.CHECKS", [])

    @check_decorator
    def score_training_answers(context):
        kt.evaluate(context.fitted, context.train)

    assert "score_training_answers" in list_failed_checks(kt.BKT())

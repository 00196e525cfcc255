"""The label-flip test, on user models that read outcomes beyond a prediction's horizon."""

import numpy as np
import pytest

import graphkt as kt


class CurrentLabelHead(kt.nn.Head):
    def __init__(self, question_dim):
        super().__init__()
        self.interaction = kt.nn.Interaction(question_dim, 4)

    def initial_state(self):
        return {}

    def trace(self, batch, state):
        return self.interaction(batch)[:, 0], {}


class CurrentLabelNetwork(kt.SequenceModel):
    def build_head(self, question_dim):
        return CurrentLabelHead(question_dim)


def create_model(predict):
    class Custom(kt.Model):
        def learn(self, fit):
            pass

        def trace(self, log, items, state):
            return 0.25 + 0.5 * predict(log), {}

    return Custom()


def read_last_visible_label(log):
    return log.last_before(log.correct, 0.5)


def read_next_label(log):
    return log.correct[
        np.minimum(np.arange(len(log.correct)) + 1, log.offsets[1:][log.student] - 1)
    ]


def read_student_mean(log):
    return (np.bincount(log.student, log.correct) / np.bincount(log.student))[log.student]


def read_previous_row(log):
    return np.where(log.position > 0, np.roll(log.correct, 1), 0.5)


@pytest.fixture(scope="module")
def outcome_parts(log):
    frame = log.to_frame(["student", "question", "correct"])
    rng = np.random.default_rng(0)
    score = np.where(frame.correct, 1, rng.random(len(frame)).round(1) / 2)
    return kt.read_log(frame.assign(score=score, hints=rng.integers(3, size=len(frame)))).split()


def test_head_that_reads_current_label_raises_in_evaluate_and_compare(log, parts):
    train, test = parts
    model = CurrentLabelNetwork(dim=4, max_epochs=1)
    with pytest.raises(kt.LeakError, match="CurrentLabelNetwork reads the answer that it predicts"):
        kt.compare({"current label": model}, log, folds=2)
    with pytest.raises(kt.LeakError, match="changing the labels"):
        kt.evaluate(model.fit(train), test)
    assert kt.evaluate(model, test, allow_seen=True).in_sample is True


@pytest.mark.parametrize("by", ["student", "time"])
@pytest.mark.parametrize("predict", [read_next_label, read_student_mean])
def test_model_that_reads_later_labels_raises(log, predict, by):
    train, test = log.split(by=by)
    with pytest.raises(kt.LeakError, match="changing the labels"):
        kt.evaluate(create_model(predict).fit(train), test)


def test_model_that_ignores_the_horizon_raises_only_where_that_leaks(log):
    train, test = log.split(by="time")
    model = create_model(read_previous_row).fit(train)
    assert kt.evaluate(model, test).in_sample is False
    with pytest.raises(kt.LeakError, match="changing the labels"):
        kt.evaluate(model, log.split(by="time", blind=True)[1])


def test_causal_model_passes_also_with_random_predictions(outcome_parts):
    train, test = outcome_parts
    rng = np.random.default_rng(0)
    for predict in (read_last_visible_label, lambda log: rng.random(len(log.correct))):
        result = kt.evaluate(create_model(predict).fit(train), test)
        assert (result.in_sample, result.hindsight) == (False, [])


def test_model_that_reads_current_score_raises(outcome_parts):
    train, test = outcome_parts
    with pytest.raises(kt.LeakError, match="changing the column 'score'"):
        kt.evaluate(create_model(lambda log: log.columns["score"]).fit(train), test)


def test_model_that_reads_current_hints_is_marked_with_hindsight(outcome_parts):
    train, test = outcome_parts
    result = kt.evaluate(create_model(lambda log: log.columns["hints"].codes > 0).fit(train), test)
    assert result.hindsight == ["hints"]

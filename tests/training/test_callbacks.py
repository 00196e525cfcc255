import numpy as np
import pytest
from sklearn.metrics import log_loss

import graphkt as kt

pytestmark = pytest.mark.slow


def test_callback_gets_each_epoch_of_each_stage(parts):
    epochs = []
    model = kt.DKT(kt.PEBG(8, max_epochs=2), 8, max_epochs=2)
    model.fit(parts[0], callbacks=[epochs.append, lambda epoch: 17])  # only True stops
    assert [(e["model"], e["epoch"]) for e in epochs[:2]] == [("PEBG", 1), ("PEBG", 2)]
    assert epochs[2:] == [{"model": "DKT", **epoch} for epoch in model.history_]
    assert len(model.history_) == 2
    model.partial_fit(parts[1], callbacks=[epochs.append])
    assert epochs[-1] == {"model": "DKT", **model.history_[-1]} != epochs[3]


@pytest.mark.parametrize("name", ["dkt", "deepfm", "graphkt"])
def test_stopped_fit_is_usable(name, parts):
    model = kt.models.create(name, validation=0.2)
    model.fit(parts[0], callbacks=[lambda epoch: np.int64(epoch["epoch"]) == 2])
    assert len(model.history_) == 2
    assert kt.evaluate(model, parts[1]).auc > 0.55


def test_exception_in_a_callback_leaves_the_model_unfitted(parts):
    model = kt.DKT(dim=4)
    with pytest.raises(ZeroDivisionError):
        model.fit(parts[0], callbacks=[lambda epoch: 1 / 0])
    assert not hasattr(model, "weights_")
    with pytest.raises(kt.ArgumentError, match="callbacks must be a list"):
        model.fit(parts[0], callbacks=print)


def test_model_without_epochs_says_so(parts, capsys):
    kt.BKT().fit(parts[0], callbacks=[print])
    assert "BKT trained no epoch, so no callback was called" in capsys.readouterr().err


@pytest.mark.parametrize("batch_size", [200, 100_000])
def test_reported_loss_is_the_mean_over_answers(batch_size, log):
    model = kt.DKT(dim=4, max_epochs=1, lr=0, dropout=0, validation=0, batch_size=batch_size)
    predictions = model.fit(log).predict(log)
    expected = log_loss(predictions["correct"], predictions["probability"])
    assert model.history_[0]["loss"] == pytest.approx(expected, abs=1e-5)

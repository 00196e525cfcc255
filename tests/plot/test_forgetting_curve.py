import numpy as np
import pytest
from half_life import DAY, START, compute_due_delay, create_learner, fit_half_life
from matplotlib.figure import Figure

import graphkt as kt


@pytest.fixture(scope="module")
def model():
    return fit_half_life()


def draw_curves(learner, questions, **keywords):
    ax = kt.plot.forgetting_curve(learner, questions, ax=Figure().subplots(), **keywords)
    return ax, [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_marks_and_legend_follow_the_planted_model(model):
    learner = create_learner(model, [0, 3], wrong=[2])
    learner.observe("$1", True, timestamp=START, skills=[])
    ax, labels = draw_curves(learner, ["q3", "q0", "q2", "$1"], retention=0.8)
    days, probabilities = ax.lines[0].get_data()
    np.testing.assert_allclose(probabilities, 0.99 * 0.5 ** (days / 30))
    expected = [[compute_due_delay(number, 0.8) / DAY, 0.8] for number in (3, 1)]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected, rtol=1e-3)
    assert labels == [
        "retention 80%",
        "q3: due 2023-11-24",
        "q0: not due in 10 years",
        "q2: under the retention",
        r"\$1: due 2023-11-18",
    ]


def test_axis_covers_the_last_due_date_unless_max_days_is_given(model):
    learner = create_learner(model, [29], timestamp=5)
    ax, labels = draw_curves(learner, "q29", retention=0.2)
    assert labels[1] == "q29: due after 669 days"
    assert ax.get_xlim()[1] > 669
    ax, _ = draw_curves(learner, "q29", retention=0.2, max_days=7)
    assert ax.get_xlim()[1] == pytest.approx(7)
    assert not len(ax.collections[0].get_offsets())


def test_forgetting_curve_rejects_invalid_input(model):
    learner = create_learner(model, [1])
    for arguments, message in [
        ((learner, []), "at least one id"),
        ((learner, "typo"), "no question 'typo'"),
        ((model.learner(), "q1"), "this learner has none"),
        ((model, "q1"), "learner must be a Learner"),
    ]:
        with pytest.raises(kt.DataError, match=message):
            kt.plot.forgetting_curve(*arguments)

import numpy as np
import pytest

import graphkt as kt


def test_simulated_log_is_seeded_and_has_the_requested_size():
    first, same_seed, other_seed = (
        kt.datasets.Simulated(students=30, answers=10, seed=seed).log for seed in (1, 1, 2)
    )
    assert first.to_frame().equals(same_seed.to_frame())
    assert not first.to_frame().equals(other_seed.to_frame())
    assert (len(first), first.num_students) == (300, 30)
    assert "simulated" in repr(first)
    assert np.diff(first.catalog.offsets).max() == 2


@pytest.mark.slow
def test_simulated_log_reflects_learning_forgetting_and_difficulty():
    dataset = kt.datasets.Simulated(students=3000)
    frame = dataset.log.to_frame()
    assert frame.groupby("question")["correct"].mean().corr(dataset.difficulty) < -0.9
    frame["surplus"] = frame["correct"] - frame.groupby("question")["correct"].transform("mean")
    by_skill = frame.groupby(["student", "skills"])
    is_practiced, days = by_skill.cumcount() >= 8, by_skill["timestamp"].diff().dt.days
    assert frame["surplus"][is_practiced].mean() > frame["surplus"][~is_practiced].mean() + 0.05
    assert (
        frame["surplus"][is_practiced & (days < 1)].mean()
        > frame["surplus"][is_practiced & (days > 10)].mean() + 0.04
    )
    correlation = dataset.knowledge.corr()
    assert correlation.loc["skill0", "skill1"] > correlation.loc["skill0", "skill8"] + 0.1


def test_planted_prerequisites_are_a_chain_through_each_topic():
    plain, planted = (
        kt.datasets.Simulated(students=60, skills=6, answers=20, prerequisite_weight=weight)
        for weight in (0, 0.9)
    )
    assert list(plain.prerequisites.columns) == ["prerequisite", "skill", "score", "stability"]
    assert plain.prerequisites.empty
    assert planted.prerequisites.to_numpy().tolist() == [
        [f"skill{index - 1}", f"skill{index}", 0.9, 1.0] for index in (1, 2, 3, 5)
    ]
    # The random draws are the same, so only the answers to dependent skills can differ.
    difference = plain.log.correct - planted.log.correct
    assert difference.min() == 0
    assert set(plain.log.question[difference > 0] % 6) == {1, 2, 3, 5}
    with pytest.raises(kt.SettingError, match="prerequisite_weight"):
        kt.datasets.Simulated(prerequisite_weight=2)

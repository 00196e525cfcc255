"""A perturbation test for user code that reads the predicted answer's label, or later labels."""

from dataclasses import replace

import numpy as np

from graphkt.data.column_names import match_outcome_columns
from graphkt.data.post_answer_columns import find_post_answer_columns
from graphkt.evaluation.devices import has_only_built_in_code
from graphkt.log import Log
from graphkt.model import Model
from graphkt.utils.logging import quiet

_SAMPLE_STUDENT_COUNT = 24
_MAX_CUTOFF_POSITION = 100  # among a student's scored answers; it bounds the time of each pass
_ROWS_AFTER_CUTOFF = 20
_TOLERANCE = 1e-4  # the shapes are the same in each pass, so rounding errors are too
_NOISE_FACTOR = 5  # for a model whose predictions are stochastic


def run_label_flip_test(model: Model, log: Log, scored: np.ndarray) -> tuple[str | None, list[str]]:
    """Test whether user code in the fitted `model` reads outcomes beyond a prediction's horizon.

    Each student in a sample of `log` gets a cutoff at one of their `scored` rows. The labels from
    the cutoff on are flipped, and then each post-answer column is resampled there. No prediction
    whose horizon precedes the cutoff may change.

    Returns:
        A description of the label leak, or None; and the post-answer columns that fail the test.
    """
    if has_only_built_in_code(model):
        return None, []
    sample, cutoffs = _sample_students(log, scored)
    rows, cutoff = np.arange(len(sample.student)), cutoffs[sample.student]
    is_compared = (sample.horizon <= cutoff) & sample.is_target
    random_rows = np.random.default_rng(0).integers(len(rows), size=len(rows))
    resampled_rows = np.where(rows >= cutoff, random_rows, rows)
    outcomes = find_post_answer_columns(log.columns, log)
    outcomes = [name for name in outcomes if name not in model._post_answer_columns]

    def measure_change(perturbed: Log) -> float:
        return float(np.abs(model.probabilities(perturbed) - expected)[is_compared].max())

    def has_effect(perturbed: Log) -> bool:
        change = measure_change(perturbed)
        return change > _TOLERANCE and change > _NOISE_FACTOR * measure_change(sample)

    def resample_columns(names: list[str]) -> Log:
        columns = {name: sample.columns[name][resampled_rows] for name in names}
        return replace(sample, columns=sample.columns | columns)

    with quiet():
        expected = model.probabilities(sample)
        flipped = np.where(rows >= cutoff, 1 - sample.correct, sample.correct).astype(np.int8)
        reads_labels = has_effect(replace(sample, correct=flipped))
        hindsight = []
        if not reads_labels and outcomes and has_effect(resample_columns(outcomes)):
            hindsight = [name for name in outcomes if has_effect(resample_columns([name]))]
    credit_columns = match_outcome_columns("credit", hindsight)  # these determine the label
    if not (reads_labels or credit_columns):
        return None, hindsight
    source = "the labels" if reads_labels else f"the column {credit_columns[0]!r}"
    leak = (
        f"{type(model).__name__} reads the answer that it predicts, or later ones: changing "
        f"{source} from one step on changed a prediction of that step or an earlier one"
    )
    return leak, hindsight


def _sample_students(log: Log, scored: np.ndarray) -> tuple[Log, np.ndarray]:
    """Return a random sample of truncated histories, and each student's cutoff row in it."""
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(scored)
    students, starts, counts = np.unique(log.student[rows], return_index=True, return_counts=True)
    selected = np.sort(rng.permutation(len(students))[:_SAMPLE_STUDENT_COUNT])
    students, starts, counts = students[selected], starts[selected], counts[selected]
    targets = rows[starts + rng.integers(np.minimum(counts, _MAX_CUTOFF_POSITION))]
    sample = log.take(students, np.minimum(targets + _ROWS_AFTER_CUTOFF, log.offsets[students + 1]))
    return sample, log.horizon[targets] - log.offsets[students] + sample.offsets[:-1]

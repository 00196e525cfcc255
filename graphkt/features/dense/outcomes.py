"""Features of previous outcomes besides the label: gap, credit, hints, attempts, option."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphkt.data import IndexedQuestions
from graphkt.data.answers import ByStudent
from graphkt.data.column_names import match_outcome_columns
from graphkt.data.ids import as_labels
from graphkt.features.keyed_sums import HeldOutSums, KeyedSums
from graphkt.features.student_sums import Keys, Memory, States, compute_student_sums
from graphkt.log import Log
from graphkt.reading.outcome_columns import find_outcome_columns, parse_outcome_values
from graphkt.storage import storable

# A network reads them in this order, after the label, the residual and the slowness.
MEASURES = ("gap", "credit", "hints", "attempts", "option")
_SCOPES = ("all", "skill set")
NAMES = tuple(
    f"outcomes: recent {measure} on {scope}"
    for scope in _SCOPES
    for measure in ("slowness", *MEASURES)
)
_ANY_QUESTION = (1 << 29) - 1  # files store keys with these constants, so they must not change
_OPTION_BITS = 28


@storable(
    "OutcomeConstants",
    1,
    "prior longest_gap max_deviation option_scale decay",
    longest_gap="max_gap",
)
@dataclass(frozen=True)
class OutcomeConstants:
    """The constants that define the measures."""

    prior: float  # pseudo-count of answers at the mean
    max_gap: float  # seconds
    max_deviation: float
    option_scale: float
    decay: float  # of the recent sums


CONSTANTS = OutcomeConstants(
    prior=5.0, max_gap=600.0, max_deviation=3.0, option_scale=4.0, decay=0.8
)


@storable("Outcomes", 1, "columns usual constants", usual="baselines")
@dataclass(frozen=True, eq=False)
class OutcomeStatistics:
    """Baselines of each measure, from the training answers with the same question and label.

    A measure is encoded as its deviation from the baseline, or 0 if it is missing. For an option,
    the deviation is that of the mean ability of the students who chose it.
    """

    columns: dict[str, str]  # by measure
    baselines: dict[str, KeyedSums]  # by measure
    constants: OutcomeConstants

    @classmethod
    def create_empty(cls) -> "OutcomeStatistics":
        return cls({}, {}, CONSTANTS)

    def add_answers(
        self, log: Log, ability: np.ndarray, fold: np.ndarray, uses_time: bool
    ) -> tuple["OutcomeStatistics", dict[str, KeyedSums]]:
        """Return a copy with the target rows of `log` added, and each fold's sums."""
        columns = find_outcome_columns(log) | self.columns
        if uses_time and log.times is not None:
            columns["gap"] = "timestamp"
        fitted = replace(self, columns=columns)
        baselines, by_fold = dict(self.baselines), {}
        for measure, values, levels in fitted._iter_measures(log, log.question, np.nan):
            if measure == "option":
                values = values + ability
            keys, folds = np.concatenate(levels), np.tile(fold, len(levels))
            values = np.tile(values, len(levels))
            mask = np.tile(log.is_target, len(levels)) & ~np.isnan(values)
            sums = {"answers": np.ones(len(keys)), "sum": values, "squares": values**2}
            previous = baselines.get(measure) or KeyedSums.create_empty(list(sums))
            baselines[measure], by_fold[measure] = previous.add_rows(keys, sums, mask, folds)
        return replace(fitted, baselines=baselines), by_fold

    def compute_deviations(
        self, log: Log, items: IndexedQuestions, last_time: ByStudent, held_out: HeldOutSums | None
    ) -> np.ndarray:
        """Return `[rows, MEASURES]`: the clipped deviations from the baselines."""
        constants = self.constants
        deviations = np.zeros((len(log.question), len(MEASURES)))
        question_index = items.known[log.question]
        for measure, values, levels in self._iter_measures(log, question_index, last_time):
            table = self.baselines[measure]
            coarse, fine = (table.lookup(keys, measure, held_out) for keys in levels)
            answer_count = np.maximum(coarse["answers"], 1)
            mean = coarse["sum"] / answer_count
            weight = fine["answers"] + constants.prior
            baseline = (fine["sum"] + constants.prior * mean) / weight
            if measure == "option":
                deviation = values + constants.option_scale * (baseline - mean)
            else:
                std = np.sqrt(np.maximum(coarse["squares"] / answer_count - mean**2, 0))
                varies = ~np.isclose(std, 0, atol=1e-3 * np.abs(mean))
                deviation = varies * (values - baseline) / np.where(varies, std, 1)
            deviations[:, MEASURES.index(measure)] = np.where(np.isnan(deviation), 0, deviation)
        return deviations.clip(-constants.max_deviation, constants.max_deviation)

    def compute_recent_sums(
        self, log: Log, items: IndexedQuestions, deviations: np.ndarray, states: States
    ) -> tuple[np.ndarray, Iterator[Memory]]:
        """Return `[rows, NAMES]`, the decayed sums of `deviations`, and the next memories."""
        row_count = len(log.question)
        skill_set = np.where(items.skill_set >= 0, items.skill_set + 1, items.key)
        keys = np.column_stack([np.zeros(row_count, np.int64), skill_set[log.question]])
        row_keys = Keys(np.arange(row_count), np.arange(row_count + 1) * len(_SCOPES), keys.ravel())
        decay = np.full(deviations.shape[1], self.constants.decay)
        sums, memories = compute_student_sums(log, row_keys, deviations, decay, states, "outcomes")
        return sums.reshape(row_count, -1), memories

    def match_columns(self, log: Log) -> dict[str, str]:
        """Return each measure's column: that of the fit, or else another name that `log` has."""
        return {
            measure: name
            if name in log.columns or measure == "gap"
            else next(iter(match_outcome_columns(measure, log.columns)), name)
            for measure, name in self.columns.items()
        }

    def _iter_measures(
        self, log: Log, question_index: np.ndarray, last_time: ByStudent
    ) -> Iterator[tuple[str, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
        """Yield each measure that `log` has, its values or NaN, and its coarse and fine keys."""
        for measure, name in self.match_columns(log).items():
            if (column := log.columns.get(name)) is None:
                continue
            by_question = _make_keys(question_index, log.correct)
            if measure == "option":
                options = as_labels(column)
                hashes = np.append(options.ids.hashes % (1 << _OPTION_BITS), 0).astype(np.int64)
                by_option = by_question + (hashes[options.codes] | 1)
                yield measure, np.where(options.codes < 0, np.nan, 0), (by_question, by_option)
                continue
            if measure != "gap":
                values = parse_outcome_values(log, name)
            else:
                values = np.asarray(column)
                values = values - log.last_before(values, last_time)
                values = np.minimum(values, self.constants.max_gap)
            if measure != "credit":
                values = np.log1p(np.maximum(values, 0))
            yield measure, values, (_make_keys(np.array(_ANY_QUESTION), log.correct), by_question)


def _make_keys(question: np.ndarray, correct: np.ndarray) -> np.ndarray:
    return np.asarray((2 * question.astype(np.int64) + (correct > 0)) << _OPTION_BITS)

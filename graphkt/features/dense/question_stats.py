"""Training statistics of each question: its students, response times and preceding questions."""

from dataclasses import dataclass, replace

import numpy as np

from graphkt.data import IndexedQuestions
from graphkt.data.answers import ByStudent
from graphkt.errors import DataError
from graphkt.features.keyed_sums import HeldOutSums, KeyedSums, NamedColumns
from graphkt.log import Log
from graphkt.reading.layouts.base import SECONDS_NOTE
from graphkt.storage import storable

# The summaries of the history that describe who answers a question.
AUDIENCE = ("all: ability", "all: log answers", "skill set: log answers")
NAMES = (
    "asked: log training answers",
    "audience: usual ability",
    "audience: usual log answers",
    "audience: usual log answers on the skill set",
    "time: usual log response time",
    "transitions: log count",
    "transitions: share",
    "transitions: share × last residual",
    "transitions: co-residual",
    "transitions: co-residual × last residual",
)
_MAX_LOG_TIME_SHIFT = np.log(100)  # between two logs that have the same unit of response time
_MIN_TIME_COUNT = 20  # fewer response times do not identify their unit


@storable(
    "UsageConstants",
    1,
    "mean_prior share_prior co_residual_prior co_residual_scale max_slowness question_bits",
    share_prior="fraction_prior",
)
@dataclass(frozen=True)
class QuestionConstants:
    """The constants that define the features. A prior is a pseudo-count of answers."""

    mean_prior: float
    fraction_prior: float
    co_residual_prior: float
    co_residual_scale: float
    max_slowness: float
    question_bits: int  # in the key of a pair of questions


CONSTANTS = QuestionConstants(
    mean_prior=3.0,
    fraction_prior=2.0,
    co_residual_prior=20.0,
    co_residual_scale=25.0,
    max_slowness=3.0,
    question_bits=29,
)


@storable("Usage", 1, "questions transitions centres timed constants", timed="uses_time")
@dataclass(frozen=True, eq=False)
class QuestionStatistics:
    questions: KeyedSums  # the answer count, and sums of AUDIENCE and of log response times
    transitions: KeyedSums  # for a question right after another: count, and product of residuals
    centres: dict[str, float]  # means of AUDIENCE and "log time"; the sums are relative to them
    uses_time: bool  # whether response times are read
    constants: QuestionConstants

    @classmethod
    def create_empty(cls) -> "QuestionStatistics":
        """Return the statistics without any answer."""
        centers = dict.fromkeys([*AUDIENCE, "log time"], 0.0)
        questions = KeyedSums.create_empty(["answers", *AUDIENCE, "timed answers", "log time"])
        transitions = KeyedSums.create_empty(["answers", "co-residual"])
        return cls(questions, transitions, centers, False, CONSTANTS)

    def recenter(self, log: Log, audience: np.ndarray, uses_time: bool) -> "QuestionStatistics":
        """Return a copy centered on the means that include `log` and its `[rows, AUDIENCE]`."""
        self._check_time_unit(log)
        log_time = _compute_log_response_time(log)[log.is_target]
        log_time = log_time[~np.isnan(log_time)]
        values = dict(zip(AUDIENCE, audience[log.is_target].T, strict=True))
        values["log time"] = log_time
        sums = dict(zip(self.questions.names, self.questions.sums.T.astype(float), strict=True))
        centers = dict(self.centres)
        for name, new_values in values.items():
            counts = sums["timed answers" if name == "log time" else "answers"]
            total = sums[name].sum() + np.sum(new_values.astype(float) - centers[name])
            change = float(total / max(counts.sum() + len(new_values), 1))
            centers[name] += change
            sums[name] = sums[name] - change * counts
        questions = replace(self.questions, sums=np.stack([*sums.values()], 1, dtype=np.float32))
        uses_time = self.uses_time or (uses_time and len(log_time) > 0)
        return replace(self, questions=questions, centres=centers, uses_time=uses_time)

    def add_answers(
        self, log: Log, audience: np.ndarray, residual: np.ndarray, fold: np.ndarray
    ) -> tuple["QuestionStatistics", dict[str, KeyedSums]]:
        """Return a copy with the target rows of `log` added, and each fold's sums."""
        log_time = self._center_log_time(log)
        ones = np.ones(len(log_time))
        by_question = {
            name: column.astype(float) - self.centres[name]
            for name, column in zip(AUDIENCE, audience.T, strict=True)
        }
        by_question["answers"] = ones
        by_question["timed answers"] = ~np.isnan(log_time)
        by_question["log time"] = np.nan_to_num(log_time)
        by_pair = {"answers": ones, "co-residual": residual * residual[log.horizon - 1]}
        pairs = self._make_pair_keys(log, log.catalog.items, last_question=-1)
        is_target, by_fold = log.is_target, {}
        questions, by_fold["questions"] = self.questions.add_rows(
            log.question, by_question, is_target, fold
        )
        transitions, by_fold["transitions"] = self.transitions.add_rows(
            pairs, by_pair, is_target & (pairs >= 0), fold
        )
        return replace(self, questions=questions, transitions=transitions), by_fold

    def compute_features(
        self,
        log: Log,
        items: IndexedQuestions,
        last_question: ByStudent,
        last_residual: np.ndarray,
        held_out: HeldOutSums | None = None,
    ) -> NamedColumns:
        """Return the features `NAMES` for each row of `log`."""
        question = self.questions.lookup(items.known[log.question], "questions", held_out)
        pair_keys = self._make_pair_keys(log, items, last_question)
        pair = self.transitions.lookup(pair_keys, "transitions", held_out)
        constants = self.constants
        answer_count = question["answers"] + constants.mean_prior
        ability, log_answers, log_set_answers = (question[name] / answer_count for name in AUDIENCE)
        log_time = question["log time"] / (question["timed answers"] + constants.mean_prior)
        fraction = pair["answers"] / (question["answers"] + constants.fraction_prior)
        co_residual = pair["co-residual"] / (pair["answers"] + constants.co_residual_prior)
        co_residual *= constants.co_residual_scale
        return {
            "asked: log training answers": np.log1p(question["answers"]),
            "audience: usual ability": ability,
            "audience: usual log answers": log_answers,
            "audience: usual log answers on the skill set": log_set_answers,
            "time: usual log response time": log_time if self.uses_time else np.zeros_like(ability),
            "transitions: log count": np.log1p(pair["answers"]),
            "transitions: share": fraction,
            "transitions: share × last residual": fraction * last_residual,
            "transitions: co-residual": co_residual,
            "transitions: co-residual × last residual": co_residual * last_residual,
        }

    def compute_slowness(self, log: Log, mean_time: np.ndarray) -> np.ndarray:
        """Return each row's log response time minus `mean_time`, clipped; 0 if it is missing."""
        if not self.uses_time:
            return np.zeros(len(mean_time))
        self._check_time_unit(log)
        slowness = self._center_log_time(log) - mean_time
        limit = self.constants.max_slowness
        return np.where(np.isnan(slowness), 0, slowness.clip(-limit, limit))

    def _check_time_unit(self, log: Log) -> None:
        """Raise `DataError` if `log` has another unit of `response_time` than the fit had."""
        is_converted = any(SECONDS_NOTE in note for note in log.notes)
        # A single learner may be slow, so their times do not identify the unit.
        if not self.uses_time or not (is_converted or log.num_students > 1):
            return
        log_time = _compute_log_response_time(log)
        positive = log_time[log_time > 0]
        if len(positive) < (1 if is_converted else _MIN_TIME_COUNT):
            return
        # Some sources write 0 for a missing time, so the shift must hold with and without zeros.
        center = self.centres["log time"]
        is_shorter = positive.mean() < center - _MAX_LOG_TIME_SHIFT
        is_longer = not is_converted and np.nanmean(log_time) > center + _MAX_LOG_TIME_SHIFT
        if is_shorter or is_longer:
            factor = "* 1000" if is_shorter else "/ 1000"
            raise DataError(
                f"response_time is typically {np.expm1(positive.mean()):,.1f} in {log.name}, but "
                f"was {np.expm1(center):,.1f} in the fit, so their units differ. Fit again, or "
                f'pass kt.read_log(log.to_frame().eval("response_time = response_time {factor}"))'
            )

    def _center_log_time(self, log: Log) -> np.ndarray:
        return _compute_log_response_time(log).astype(float) - self.centres["log time"]

    def _make_pair_keys(
        self, log: Log, items: IndexedQuestions, last_question: ByStudent
    ) -> np.ndarray:
        """Return a key for each row's question and the last visible one; -1 if either is new."""
        question_index = items.known[log.question]
        previous = log.last_before(question_index, last_question)
        keys = (previous << self.constants.question_bits) + question_index
        return np.where((previous < 0) | (question_index < 0), -1, keys)


def _compute_log_response_time(log: Log) -> np.ndarray:
    seconds = log.columns.get("response_time", np.full(len(log.question), np.nan))
    return np.log1p(np.asarray(seconds))

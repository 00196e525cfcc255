"""SAINT+."""

from dataclasses import KW_ONLY, field

import numpy as np
from torch import nn

from graphkt.arguments import Count
from graphkt.base.estimator import Fit
from graphkt.base.params import generate_init
from graphkt.data import IndexedQuestions
from graphkt.data.answers import ByStudent
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.ids import Embedding
from graphkt.embeddings.variation import Variation
from graphkt.errors import DataError
from graphkt.features.student_sums import States, TraceResult
from graphkt.log import Log
from graphkt.models.search_spaces import Trial, suggest_attention_settings
from graphkt.nn import Head
from graphkt.nn.heads.saint_plus import LAG_EDGES, SAINTPlusHead
from graphkt.reading.layouts.base import SECONDS_NOTE
from graphkt.sequential.model import RowInputs, SequenceModel
from graphkt.utils.logging import log_info

_MAX_ELAPSED_SECONDS = 300
_MAX_MEDIAN_SECONDS = 1000  # with a larger median, response times are read as milliseconds
_MAX_MEDIAN_RATIO = 100  # between two logs that have the same unit
_MIN_TIME_COUNT = 10


@generate_init
class SAINTPlus(SequenceModel, built_in=True):
    """SAINT+: Integrating Temporal Features for Correctness Prediction (Shin et al., LAK 2021).

    A transformer. The encoder reads question + skill + position. The decoder reads the previous
    response + position, where a response is the sum of vectors for right or wrong, for the elapsed
    time (`response_time`, up to 300 s) and for the lag (in minutes, up to a day). All three
    attentions see the row itself and earlier ones. Without times, it is SAINT (Choi et al., 2020).
    `response_time` is read as seconds, or as milliseconds if its median in the fit exceeds 1,000.

    It differs from the paper in these ways:

    - The lag is the previous answer's: the time between its timestamp and the one before. A row's
      own timestamp may mark the end of its answer, and so leak how long it took.
    - Attention sees the last `context` answers, and positions start again after that many. A
      penalty on distance keeps their order.
    - After a step of several answers, the previous response is the mean of theirs.
    - Layers are normalised after each residual sum, and several skills give their mean.

    Args:
        embedding: By default the paper's, a question's vector plus its skills'.

    The other arguments are `SequenceModel`'s.

    Example:
        model = kt.SAINTPlus(layers=2).fit(train)
    """

    embedding: Embedding | None = None  # type: ignore[assignment]
    _: KW_ONLY
    layers: Count = 1
    heads: Count = 4
    context: Count = 100

    # Files of earlier releases lack it, so it is None for them.
    median_time_: float | None = field(default=None, init=False)  # of response_time in the fit

    def _resolve_embedding(self) -> QuestionEmbedding:
        return Variation("sum") if self.embedding is None else super()._resolve_embedding()

    def build_head(self, question_dim: int) -> Head:
        question = nn.Identity() if self.embedding is None else nn.Linear(question_dim, self.dim)
        return SAINTPlusHead(
            question, self.dim, self.layers, self.heads, self.context, self.dropout
        )

    def learn(self, fit: Fit) -> None:
        median = _compute_median_time(fit.log)
        self.median_time_ = median
        if (previous := fit.previous) is not None:
            previous._check_time_unit(fit.log)
            if previous._has_times and previous.median_time_ != 0:
                self.median_time_ = previous.median_time_
        if self._units_per_second > 1:
            log_info(
                f"SAINTPlus reads response_time as milliseconds, since its median is {median:,.0f}"
            )
        if median / self._units_per_second > _MAX_ELAPSED_SECONDS:
            log_info(f"SAINTPlus clips most response times to {_MAX_ELAPSED_SECONDS} seconds")
        super().learn(fit)

    @property
    def _has_times(self) -> bool:
        return self.columns_ is None or "response_time" in self.columns_

    @property
    def _units_per_second(self) -> int:
        return 1000 if (self.median_time_ or 0) > _MAX_MEDIAN_SECONDS else 1

    def _trace_batch(self, log: Log, items: IndexedQuestions, states: States) -> TraceResult:
        if states is None or self.median_time_ is None:  # a single learner may be slow
            self._check_time_unit(log)
        return super()._trace_batch(log, items, states)

    def _check_time_unit(self, log: Log) -> None:
        """Raise `DataError` if `log` may have another unit of `response_time` than the fit had."""
        if self.median_time_ is None:
            if self._has_times and any(SECONDS_NOTE in note for note in log.notes):
                raise DataError(
                    f"{log.name} has response_time in seconds, but this SAINTPlus was fitted by a "
                    "release that read the same layout in milliseconds. Fit it again, or pass "
                    'kt.read_log(log.to_frame().eval("response_time = response_time * 1000"))'
                )
        elif self.median_time_ and (median := _compute_median_time(log)):
            ratio = median / self.median_time_
            if max(ratio, 1 / ratio) > _MAX_MEDIAN_RATIO:
                raise DataError(
                    f"the median response_time is {median:,g} in {log.name}, but was "
                    f"{self.median_time_:,g} in the fit. Convert it to the unit of the fit, or fit "
                    "again"
                )

    def _list_columns(self, log: Log) -> list[str]:
        return ["timestamp", "response_time", *super()._list_columns(log)]

    def _build_row_inputs(
        self, log: Log, items: IndexedQuestions, states: States, training: bool
    ) -> RowInputs:
        """Return the inputs with both times as answer columns, which only later steps read."""
        unknown = np.full(len(log.question), np.nan)
        elapsed = np.nan_to_num(np.asarray(log.columns.get("response_time", unknown), float))
        elapsed = (elapsed / self._units_per_second / _MAX_ELAPSED_SECONDS).clip(0, 1)
        previous_time: ByStudent = np.nan
        if states is not None:
            previous_time = np.concatenate([state.get("last_time", [np.nan]) for state in states])
        times = unknown if log.times is None else log.times
        lag = times - log.last_before(times, previous_time)
        lag_bucket = np.where(lag >= 0, np.searchsorted(LAG_EDGES, lag, "right"), 0)  # 0: unknown
        answers = np.stack([log.correct, elapsed, lag_bucket], 1).astype(np.float32)
        features = super()._build_row_inputs(log, items, states, training).features
        next_states = ({"last_time": times[[stop - 1]]} for stop in log.offsets[1:])
        return RowInputs(features, answers, next_states)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | suggest_attention_settings(trial)


def _compute_median_time(log: Log) -> float:
    """Return the median of the positive response times; 0 if there are too few to show their
    unit."""
    elapsed = np.asarray(log.columns.get("response_time", ()), float)
    elapsed = elapsed[elapsed > 0]
    return float(np.median(elapsed)) if len(elapsed) >= _MIN_TIME_COUNT else 0.0

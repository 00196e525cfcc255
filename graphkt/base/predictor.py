"""The estimator that predicts answers, and the interface through which other packages use a fit."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from graphkt import metrics
from graphkt.arguments import checked, format_suggestion
from graphkt.base.estimator import Estimator, Fit, count_question_answers
from graphkt.base.fitted_state import as_fitted
from graphkt.base.question_index import QuestionIndex, drop_questions
from graphkt.data import Catalog, IndexedQuestions
from graphkt.features.student_sums import State, States, TraceResult
from graphkt.log import Log
from graphkt.reading import read_questions
from graphkt.reading.sources import Source
from graphkt.training.history import Epoch
from graphkt.utils import ragged
from graphkt.utils.built_in import is_built_in
from graphkt.utils.logging import format_count, log_info
from graphkt.utils.threads import get_process_state, handle_cpu_contention

BLOCK_ROWS = 500_000  # the maximum for which features are in memory at once
_Value = TypeVar("_Value")


class Predictor(Estimator, built_in=True):
    """An estimator that predicts each answer from the student's earlier ones."""

    uses_answers: ClassVar[bool] = True  # False if a student's answers never change a prediction
    # True if predictions fall with the query's timestamp, and never rise with it from 10 minutes
    # after the last answer on. Due dates require it.
    has_forgetting_curves: ClassVar[bool] = False
    added_: Catalog | None = None  # from `add_questions`; replaced, never changed in place
    columns_: list[str] | None = None  # the training log's further columns, if they are known
    # The fraction of training answers that were reviews. Only with `has_forgetting_curves`.
    review_fraction_: float | None = None
    history_: list[Epoch] = []  # noqa: RUF012

    def _fit_inplace(self, fit: Fit) -> Self:
        columns = [*fit.log.columns, *fit.log.catalog.attributes]
        if (previous := fit.previous) is not None:
            columns += previous.columns_ or ()
            if previous.added_ is not None:
                self.added_ = drop_questions(previous.added_, fit.log.catalog.questions)
        self.columns_ = list(dict.fromkeys(columns))
        catalog = self._add_attributes(fit.log.catalog, np.arange(fit.log.num_questions))
        if catalog is not fit.log.catalog:
            fit = replace(fit, log=fit.log.in_catalog(catalog))
            if fit.given:
                fit.given = fit.given[0].in_catalog(catalog), fit.given[1].in_catalog(catalog)
        super()._fit_inplace(fit)
        self._finalize_fit(fit)
        return self

    def _finalize_fit(self, fit: Fit) -> None:
        """Run after `learn`, with the same `fit`."""

    def _add_attributes(self, catalog: Catalog, questions: np.ndarray) -> Catalog:
        """Return `catalog` with any attributes that the model has for the indices `questions`."""
        return catalog

    @property
    def _question_index(self) -> QuestionIndex:
        return QuestionIndex(self.catalog_, self.added_, self._add_attributes)

    def _index_questions(self, catalog: Catalog) -> IndexedQuestions:
        return self._question_index.index_questions(catalog)

    def _index_log(self, log: Log) -> IndexedQuestions:
        """Return the questions of `log`, whose graph must be the fit's in all that is read."""
        if is_built_in(type(self).trace):  # a user-defined one may read `log.graph`
            self.record_.validate_graph(log, self.catalog_, self._get_read_parts())
        return self._index_questions(log.catalog)

    def _extend_catalog(self, catalog: Catalog) -> Catalog:
        return super()._extend_catalog(self._question_index.fill_catalog(catalog))

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        """Return each row's probability, from the rows before its `log.horizon`, and the next
        state.

        Args:
            items: The log's questions, indexed by `catalog_`, with -1 for new ones.
            state: None for a batch. Otherwise `log` has one learner, who continues from this
                state (`{}` at first). It must not be changed in place.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method trace(log, items, state)")

    def _trace_batch(self, log: Log, items: IndexedQuestions, states: States) -> TraceResult:
        """Run `trace` for each student of `log` from their entry in `states`. A subclass may
        override this with one pass over all of them."""
        students = zip(log.each_student(), states or (), strict=True)
        results = [self.trace(student_log, items, state) for student_log, state in students]
        probabilities, next_states = zip(*results, strict=True)
        return np.concatenate(probabilities), iter(next_states)

    @property
    def _has_delay_features(self) -> bool:
        """False if `has_forgetting_curves` does not hold for this fit of the class."""
        return True

    @property
    def _post_answer_columns(self) -> list[str]:
        """The columns that a prediction reads although they are known only after its answer."""
        return []

    def _list_inputs(self, log: Log) -> list[str]:
        """Return every column and attribute that the fit or a prediction of `log` reads."""
        available = [*log.columns, *log.catalog.attributes, *(self.columns_ or ())]
        if self._can_read_everything():
            names = available
        else:
            available += self.catalog_.attributes
            names = [name for name in ("step", *self._list_columns(log)) if name in available]
            names += self._list_attributes()
        skills = ["skills"] if log.num_skills or len(self.catalog_.skills) else []
        return list(dict.fromkeys(["student", "question", "correct", *skills, *names]))

    def _compute_validation_score(self, valid: Log, probabilities: np.ndarray) -> tuple[str, float]:
        """Return a metric's name and value, for `probabilities` of the target rows of `valid`."""
        is_scored = valid.scored()
        scored_probabilities = probabilities[is_scored[valid.is_target]]
        return metrics.selection_score(valid.correct[is_scored], scored_probabilities)

    @as_fitted
    def predict(self, log: Log) -> pd.DataFrame:
        """Return each answer's `probability` of being correct, from that student's earlier steps
        only.

        The other columns are `student`, `question` and `correct`. The order and the index are
        those of `log.to_frame()`.
        """
        probabilities, unseen = self.probabilities(log), self.unseen(log)
        if self.counts_.any() and (unseen["questions"] or unseen["skills"]):
            log_info(
                f"{format_count(unseen['questions'], 'question')} and "
                f"{format_count(unseen['skills'], 'skill')} had no "
                "training answers; such questions are imputed from the skills that did"
            )
        frame = log.to_frame(["student", "question", "correct"])
        frame["probability"] = probabilities[log.is_target]
        frame.attrs["unseen"] = unseen
        return frame

    @as_fitted
    def probabilities(self, log: Log) -> np.ndarray:
        """Return the probabilities of all rows of `log` as an array, including its history."""
        items = self._index_log(log)
        with handle_cpu_contention():
            blocks = [self.trace(block, items, None)[0] for block in log.iter_blocks(BLOCK_ROWS)]
        return np.concatenate(blocks, dtype=np.float64)

    @as_fitted
    def unseen(self, log: Log) -> dict[str, int]:
        """Count the students of `log`, its answered questions and their skills that had no
        training answers."""
        answered = np.flatnonzero(count_question_answers(log))
        question_indices = self.catalog_.questions.find(log.catalog.questions)[answered]
        skills = np.unique(ragged.take_lists(log.catalog.offsets, log.catalog.tags, answered)[1])
        skill_indices = self.catalog_.skills.find(log.catalog.skills[skills])
        skill_counts = np.append(self.catalog_.build_tag_matrix().T @ self.counts_, 0)
        is_fitted_student = np.any([hashes.has_students(log) for hashes in self.seen_], axis=0)
        return {
            "students": int(np.sum(~is_fitted_student)),
            "questions": int(np.sum(np.append(self.counts_, 0)[question_indices] == 0)),
            "skills": int(np.sum(skill_counts[skill_indices] == 0)),
        }

    @checked
    def add_questions(self, questions: Source | Catalog) -> Self:
        """Register new `questions` without a refit, from a table of `question`, `skills`,
        `question_type` and any attributes that the training log's questions had."""
        index = self._take_snapshot()._question_index
        catalog = questions if isinstance(questions, Catalog) else read_questions(questions)
        new = index.select_new_questions(catalog)
        with get_process_state().cache_lock:
            added = self.added_
            self.added_ = new if added is None else drop_questions(added, new.questions).union(new)
        if known_count := len(catalog.questions) - len(new.questions):
            known = format_count(known_count, "question")
            log_info(f"{known} were known already, and stay as they are")
        if unknown := [skill for skill in catalog.skills if skill not in index.fitted.skills]:
            log_info(
                f"{format_count(len(unknown), 'skill')} will be ignored as unknown, such as "
                f"{unknown[0]!r}{format_suggestion(unknown[0], index.fitted.skills)}"
            )
        return self


class PinnedFit:
    """The current fit of `source`, for long-lived users such as learners. A refit does not affect
    it.

    Attributes:
        model: A snapshot of `source`.
        questions: The question index of `model`.
    """

    def __init__(self, source: Predictor) -> None:
        self._source = source
        self.model = source._take_snapshot()
        self.questions = self.model._question_index

    @property
    def identity(self) -> str:
        """The digest by which a learner's state names this fit."""
        return self.model._identity

    @property
    def has_batched_trace(self) -> bool:
        """Whether `trace_batch` takes all students in one pass."""
        cls = type(self.model)
        return is_built_in(cls.trace) and cls._trace_batch is not Predictor._trace_batch

    @property
    def has_forgetting_curves(self) -> bool:
        return self.model.has_forgetting_curves and self.model._has_delay_features

    def get_cached(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Return `compute()`, which runs once for each fit and `key`."""
        return self.model._get_cached(key, compute)

    def trace_batch(
        self, log: Log, items: IndexedQuestions, states: Sequence[State]
    ) -> TraceResult:
        """Run `Model.trace` for each student of `log`, from their entry in `states`."""
        if is_built_in(type(self.model).trace):
            return self.model._trace_batch(log, items, states)
        # An inherited batched pass would bypass the user-defined `trace`.
        return Predictor._trace_batch(self.model, log, items, states)

    def update_added_questions(self) -> bool:
        """Take over what `add_questions` has since added to the source, unless it was refitted.

        Returns:
            False if the fit had no questions and `add_questions` has replaced it.
        """
        current = self._source._take_snapshot()
        if current._fit_cache is not self.model._fit_cache:
            return bool(len(self.model.catalog_.questions) or current.counts_.any())
        if current.added_ is not self.questions.added:
            self.model.added_ = current.added_
            self.questions = self.model._question_index
        return True

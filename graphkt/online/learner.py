"""The online interface for one student."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from graphkt import storage
from graphkt.arguments import Count, Probability, ProperShare, Share, checked
from graphkt.base.predictor import Predictor
from graphkt.data import Catalog, Ids
from graphkt.data.ids import Id, as_ids, parse_id
from graphkt.errors import ArgumentError, DataError
from graphkt.log import Log
from graphkt.online.batching import MAX_BATCH_ROWS
from graphkt.online.engine import OnlineEngine
from graphkt.online.events import parse_events
from graphkt.online.explanation import explain_prediction
from graphkt.online.forgetting_curves import ForgettingCurves, require_forgetting_curves
from graphkt.online.histories import read_history
from graphkt.online.replay import replay_history
from graphkt.online.rows import DESCRIPTION_KEYS, build_query_rows, parse_cell
from graphkt.online.state import LearnerState
from graphkt.online.steps import parse_step
from graphkt.online.timestamps import validate_query_timestamp
from graphkt.reading.sources import Source
from graphkt.reading.values import timestamps
from graphkt.storage import PathLike
from graphkt.tutoring.mastery import SKILL_COLUMNS, THRESHOLD, MasteryEstimate, find_skill_indices
from graphkt.tutoring.recommender import Candidates, Recommendation, Recommender
from graphkt.tutoring.reviews import RETENTION, ReviewPolicy
from graphkt.tutoring.skill_priority import SkillPriorities
from graphkt.utils import ragged


class Learner:
    """Get one from `model.learner()`. Its predictions equal `model.predict` on the same answers.

    The state's size is bounded by the skills and questions answered, plus ten bytes for each
    `answer_id`. `observe` and `predict` take `timestamp=`, `step=` and any further column of the
    training log. Answers of one step never see each other. Without `step=`, equal timestamps are
    one step, unless they are bare dates; `step=False` makes an answer a step of its own. `skills=`
    and `question_type=` describe a question that the model does not know. Several threads may
    share a learner.
    """

    def __init__(self, model: Predictor, student: Id = None, history: Log | None = None) -> None:
        if isinstance(student, Log | pd.DataFrame):
            raise ArgumentError("the first argument is a student's id: pass answers as history=")
        self._engine = OnlineEngine(model)
        self._state = LearnerState(parse_id(student, "student"))
        self._lock = threading.RLock()
        if history is None:
            return
        if not self.student and history.num_students > 1:
            raise DataError(
                f"history holds {history.num_students:,} students: pass one id as student, or "
                "track them all with model.learners(history)"
            )
        if self.student and self.student not in history.students:
            raise DataError(
                f"{history.name} has no answers of student {self.student!r}. For a new student, "
                "call model.learner(student) without a history."
            )
        (self._state,) = replay_history(self._engine.fit, history, self.student or None)

    @classmethod
    def _from_state(
        cls, engine: OnlineEngine, state: LearnerState, lock: "threading.RLock | None" = None
    ) -> "Learner":
        learner = object.__new__(cls)
        learner._engine = engine
        learner._state = state
        learner._lock = lock or threading.RLock()
        return learner

    @property
    def model(self) -> Predictor:
        """The fitted model that this learner belongs to. A later fit does not affect it."""
        return self._engine.fit.model

    @property
    def student(self) -> str:
        """The student's id, or "" if none was passed."""
        return self._state.student

    @property
    def num_answers(self) -> int:
        """The number of answers counted."""
        return self._state.num_answers

    @property
    def last_timestamp(self) -> float | None:
        """The timestamp of the latest answer, in seconds; None if no answer had one."""
        seconds = self._state.last_time
        return None if np.isnan(seconds) else seconds

    @checked
    def observe(
        self,
        question: Id,
        correct: object,
        *,
        step: Id = None,
        answer_id: Id = None,
        **columns: object,
    ) -> bool:
        """Count one answer. Return False, and change nothing, if `answer_id` was already counted.

        Raises:
            LateAnswerError: If its timestamp is before that of an answer already counted.
            DataError: If its timestamp is implausible, or in another unit than the earlier ones.
        """
        self._validate_columns("observe", columns, ("answer_id", *DESCRIPTION_KEYS))
        row = {name: parse_cell(name, value) for name, value in columns.items()}
        record = dict(columns, question=question, correct=correct, step=step, answer_id=answer_id)
        events = list(parse_events([record], [row]))
        with self._lock:
            (self._state,), ((is_new,),) = self._engine.observe([self._state], [events])
        return is_new

    @checked
    def predict(
        self, questions: Id | Iterable[Id], *, step: Id = None, **columns: object
    ) -> np.ndarray:
        """Return the probability of a correct answer to each of `questions`, were it asked next.

        Each of `columns` is one value for all the questions, or a list with one for each. A
        timestamp before the last answer's raises `DataError`.
        """
        self._validate_columns("predict", columns, DESCRIPTION_KEYS)
        rows = build_query_rows(as_ids(questions, "question"), columns)
        step_id = parse_step(step)
        probabilities = [np.zeros(0)]
        with self._lock:
            for start in range(0, len(rows), MAX_BATCH_ROWS):
                block = rows[start : start + MAX_BATCH_ROWS]
                (self._state,), predicted = self._engine.predict([self._state], [block], step_id)
                probabilities += predicted
        return np.concatenate(probabilities)

    @checked
    def explain_prediction(
        self,
        question: Id,
        history: Log | Source,
        *,
        max_answers: Count | None = 1000,
        step: Id = None,
        **columns: object,
    ) -> pd.DataFrame:
        """Return how `predict(question)` changes when each earlier answer is left out.

        There is a row for each answer, indexed by its position in the history: `question`,
        `correct`, `effect` and `probability_without`. `effect` is the probability without the
        answer minus the probability with it, so it is negative for an answer that raised the
        prediction. `attrs["probability"]` is the prediction itself. `step` and `columns` are those
        of `predict`. The learner does not change.

        Args:
            history: The answers that this learner has counted, as `model.learner` takes them. It
                may hold other students too, if the learner has a student's id.
            max_answers: Give rows for only this many of the latest answers, or for all if None.
                The time is quadratic in the number of rows. Earlier answers still count.

        Raises:
            DataError: If `history` is not what this learner has counted.
        """
        self._validate_columns("explain_prediction", columns, ("max_answers", *DESCRIPTION_KEYS))
        (row,) = build_query_rows([parse_id(question, "question")], columns)
        log = read_history(history)
        if not self.student and log.num_students > 1:
            raise DataError(
                f"history holds {log.num_students:,} students, and this learner has no student's "
                "id: pass only its own answers"
            )
        step_id = parse_step(step)
        return explain_prediction(self._engine, self._state, row, step_id, log, max_answers)

    def _validate_columns(
        self, call: str, columns: Mapping[str, object], keywords: Iterable[str]
    ) -> None:
        self._engine.validate_columns(call, columns, keywords)
        is_named = self.student and "student" in columns
        if is_named and set(as_ids(columns["student"])) != {self.student}:
            raise DataError(f"this learner follows {self.student!r}, not {columns['student']!r}")

    def _parse_query_timestamp(self, timestamp: object) -> float | None:
        if timestamp is None:
            return None
        seconds = timestamps.parse_timestamp(timestamp)
        validate_query_timestamp(seconds, self._state.last_time)
        return seconds

    def _build_curves(self, questions: list[str]) -> ForgettingCurves:
        with self._lock:
            require_forgetting_curves(self._engine.fit, self._state)
            self._state = self._engine.prepare_queries(self._state, questions)
            return ForgettingCurves(self._engine.fit, self._state, questions)

    @checked
    def get_due_dates(
        self, retention: ProperShare = RETENTION, *, timestamp: object = None
    ) -> pd.DataFrame:
        """Return, by answered question, its `probability` of a correct answer, and `due`: when that
        falls to `retention` if nothing more is answered. The lowest probability comes first.

        `due` is the last answer's time for a question that is below `retention` ten minutes after
        it, and missing for one that is still above after ten years. It is a date in UTC, or
        seconds if the timestamps are relative.

        Args:
            timestamp: The time of `probability`; by default, the last answer's. `due` does not
                depend on it.

        Raises:
            DataError: If the model has no forgetting curves, or no answer has a timestamp.
        """
        with self._lock:
            curves = self._build_curves(list(self._state.mastery.last_outcomes))
            seconds = self._parse_query_timestamp(timestamp)
        return curves.build_due_table(retention, seconds)

    def _estimate_mastery(self, timestamp: object) -> MasteryEstimate:
        with self._lock:
            seconds = self._parse_query_timestamp(timestamp)
            (self._state,) = self._engine.update_abilities([self._state])
            model = self._engine.tutor.models.mastery_model
            return MasteryEstimate(model, self._state.mastery.get_abilities(model), seconds)

    @checked
    def mastery(self, *, timestamp: object = None) -> pd.Series:
        """Return, by skill, the probability of a correct answer to a new, typical question of it.

        It never moves against an answer, and never rises with absence.

        Args:
            timestamp: As of this time. By default, as of the last answer.
        """
        indices = find_skill_indices(self.model.catalog_)
        values = self._estimate_mastery(timestamp).compute_mastery(indices)
        return pd.Series(values[0], self._engine.tutor.skill_index, name="mastery")

    @checked
    def skills(
        self, *, timestamp: object = None, threshold: Probability = THRESHOLD
    ) -> pd.DataFrame:
        """Return, by skill: `mastery`, its 90% interval `low` to `high`, `answers`,
        `last_practised` and `status`.

        The status is "not practised", "learning", "mastered" or "due for review". A skill is
        mastered with three correct answers and a mastery of `threshold`, and due once that has
        decayed.
        """
        indices = find_skill_indices(self.model.catalog_)
        table = self._estimate_mastery(timestamp).build_table(indices, threshold, False)
        return table[list(SKILL_COLUMNS)].set_axis(self._engine.tutor.skill_index)

    @checked
    def recommend(
        self,
        k: Count = 5,
        target: Probability = 0.7,
        skills: Id | Iterable[Id] = None,
        repeat: bool | None = None,
        *,
        questions: Id | Iterable[Id] = None,
        threshold: Probability = THRESHOLD,
        retention: Share = RETENTION,
        **columns: object,
    ) -> pd.DataFrame:
        """Return `k` questions that follow the course, each with its probability and the reason.

        Skills take turns: those that are begun and not mastered, those due for review, and those
        that come next. Of each, the question whose probability is nearest `target` is offered.

        With a model that has forgetting curves, answered questions that have faded below
        `retention` are reviewed, the most at risk first: flash cards before anything else, and a
        course's questions in every third position.

        Args:
            skills: Choose only among the questions of these skills.
            repeat: Whether to offer questions that this student has answered. By default only those
                that are due, unless the training log has almost no reviews; and where a skill has
                no others: for its review, or a missed one while it is not mastered.
            questions: Choose only among these.
            threshold: The mastery that counts as mastered.
            retention: The probability below which an answered question is due. With 0, none is.
        """
        keywords = ("k", "target", "skills", "repeat", "questions", "threshold", "retention")
        self._validate_columns("recommend", columns, keywords)
        fitted, tutor = self.model.catalog_, self._engine.tutor
        skill_indices = None
        if skills is not None:
            skill_indices = find_skill_indices(fitted, tutor.resolve_skill_ids(skills))
        with self._lock:
            table = self.skills(timestamp=columns.get("timestamp"), threshold=threshold)
            mastery = self._state.mastery
            index_questions = partial(self._engine.index_questions, state=self._state)
            recent_ids = mastery.recent_questions
            recent = index_questions(Catalog.from_question_ids(Ids(recent_ids)))
            curriculum = tutor.models.curriculum
            outcomes = mastery.lookup_outcomes(fitted.questions)
            priorities = SkillPriorities(fitted, curriculum, table, recent, outcomes, threshold)
            catalog = self._build_candidate_catalog(questions)
            items, outcomes = index_questions(catalog), mastery.lookup_outcomes(catalog.questions)
            policy = self._get_review_policy(repeat, retention)
            rules = repeat, policy is not None and policy.has_flash_cards
            candidates = Candidates(catalog.questions, items, outcomes, recent_ids, *rules)
            predict = partial(self.predict, **columns)
            recommender = Recommender(priorities, candidates, predict, target)
            is_restricted = skills is not None or questions is not None
            chosen = recommender.choose_questions(k, skill_indices, is_restricted)
            if policy is not None:
                allowed = None if questions is None else catalog.questions
                answered = self._list_answered(allowed, skill_indices)
                reviews = self._iter_reviews(policy, answered, k, columns)
                chosen = policy.merge_reviews(reviews, chosen, self.num_answers)
            rows = [
                (question, probability, ";".join(self._get_skills(question)), reason)
                for question, probability, reason in islice(chosen, k)
            ]
        return pd.DataFrame(rows, columns=["question", "probability", "skills", "reason"])

    def _get_review_policy(self, repeat: bool | None, retention: float) -> ReviewPolicy | None:
        if self.last_timestamp is None or not self._engine.fit.has_forgetting_curves:
            return None
        has_skills = bool(len(self.model.catalog_.skills))
        return ReviewPolicy.from_course(self.model.review_fraction_, has_skills, repeat, retention)

    def _list_answered(self, allowed: Ids | None, skill_indices: np.ndarray | None) -> list[str]:
        """Return the answered questions among `allowed` and of `skill_indices`; None allows all."""
        answered = [q for q in self._state.mastery.last_outcomes if allowed is None or q in allowed]
        if skill_indices is None:
            return answered
        items = self._engine.index_questions(Catalog.from_question_ids(Ids(answered)), self._state)
        indices = ragged.compute_list_indices(items.offsets)[np.isin(items.skills, skill_indices)]
        return [answered[index] for index in np.unique(indices)]

    def _iter_reviews(
        self, policy: ReviewPolicy, answered: list[str], k: int, columns: Mapping[str, object]
    ) -> Iterator[Recommendation]:
        """Yield up to `k` due questions of `answered`, with the probabilities of `predict`."""
        curves = self._build_curves(answered)
        seconds = self._parse_query_timestamp(columns.get("timestamp"))
        indices, recalls = curves.select_reviews(policy, seconds)
        questions = curves.questions[indices[:k]]
        reasons = map(policy.format_reason, recalls)
        yield from map(Recommendation, questions, self.predict(questions, **columns), reasons)

    def _build_candidate_catalog(self, questions: Id | Iterable[Id]) -> Catalog:
        """Return a catalog of `questions`, or of all that the model knows."""
        if questions is not None:
            ids = list(dict.fromkeys(as_ids(questions, "question")))
            self._engine.register_new_questions(self._state, build_query_rows(ids, {}))  # validates
            return Catalog.from_question_ids(Ids(ids))
        fitted, added, _ = self._engine.fit.questions
        if added is None:
            return fitted
        return Catalog.from_question_ids(fitted.questions.union(added.questions))

    def _get_skills(self, question: str) -> tuple[str, ...]:
        if question in self._state.descriptions:
            return self._state.descriptions[question][0]
        return self._engine.fit.questions.get_skills(question)

    def fork(self) -> "Learner":
        """Return an independent learner with the same state, for "what if" queries. It copies
        nothing."""
        return self._from_state(self._engine, self._state)

    def to_bytes(self) -> bytes:
        """Return the state, without the model, for a database. `model.load_learner` loads it."""
        with self._lock:
            (self._state,) = self._engine.flush_pending([self._state])
            return self._engine.serialize_state(self._state)

    @checked
    def save(self, path: PathLike) -> None:
        """Write `to_bytes()` to `path`. An existing file is replaced atomically."""
        with self._lock, storage.write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.to_bytes())

    def __getstate__(self) -> dict[str, object]:
        """For `copy` and `multiprocessing`."""
        return vars(self) | {"_lock": None}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())

    def __repr__(self) -> str:
        model = type(self.model).__name__
        return f"Learner({self.student!r}, {self.num_answers:,} answers, {model})"

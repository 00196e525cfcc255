"""The public base class of models: a `Predictor` that delegates to `online` and `tutoring`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from graphkt.arguments import Count, Natural, NonNegative, Probability, checked
from graphkt.base.estimator import Fit
from graphkt.base.fitted_state import as_fitted
from graphkt.base.predictor import PinnedFit, Predictor
from graphkt.data.ids import Id
from graphkt.errors import SettingError
from graphkt.log import Log
from graphkt.online.engine import OnlineEngine
from graphkt.online.histories import read_history
from graphkt.online.learner import Learner
from graphkt.online.learners import Learners
from graphkt.online.next_answers import predict_next_answers
from graphkt.online.replay import replay_history
from graphkt.online.timestamps import parse_cutoff_timestamp
from graphkt.reading.sources import Source
from graphkt.storage import Bytes, PathLike
from graphkt.tutoring.item_model import ItemModel
from graphkt.tutoring.mastery import SKILL_COLUMNS, THRESHOLD
from graphkt.tutoring.placement import Exposure, PlacementTest, create_placement_test
from graphkt.tutoring.reviews import measure_review_fraction
from graphkt.tutoring.tutor import MODELS_CACHE_KEY, Tutor, defer_tutoring_fit
from graphkt.tutoring.tutoring_models import TutoringModels

if TYPE_CHECKING:
    from optuna import Trial


class Model(Predictor, built_in=True):
    """A knowledge tracer. A subclass implements `learn` and `trace`, and inherits the rest."""

    tutor_: TutoringModels | None = None  # in a file; after a fit, it is fitted on first use
    _tutoring_graph_parts: ClassVar = ("prerequisites",)
    _advice: ClassVar = "one that predicts answers, such as kt.GraphKT() or kt.DKT(kt.PEBG())"

    def _finalize_fit(self, fit: Fit) -> None:
        if not self._is_nested:  # nothing asks a nested model for mastery
            seed = getattr(self, "seed", 0)
            self._fit_cache[MODELS_CACHE_KEY] = defer_tutoring_fit(self, fit, seed)
            if self.has_forgetting_curves and len(fit.log):
                fraction = measure_review_fraction(fit.log, seed)
                if (previous := getattr(fit.previous, "review_fraction_", None)) is not None:
                    fraction = previous + (fraction - previous) * len(fit.log) / self.counts_.sum()
                self.review_fraction_ = float(fraction)

    def _to_stored(self) -> dict[str, object]:
        stored = super()._to_stored()
        if not self._is_nested:
            stored["fitted"] = self._get_fitted_attributes() | {"tutor_": self._tutor.models}
        return stored

    @property
    def _tutor(self) -> Tutor:
        return Tutor(PinnedFit(self))

    @property
    def _item_model(self) -> ItemModel:
        """The IRT parameters of `placement_test`."""
        return self._tutor.models.item_model

    def search_space(self, trial: "Trial") -> dict[str, object]:
        """Return settings for `kt.tune` to try, drawn from the Optuna `trial`."""
        raise SettingError(f"to tune a {type(self).__name__}, give it a search_space(trial)")

    @checked
    def learner(self, student: Id = None, history: Log | Source | None = None) -> Learner:
        """Track one `student` as they answer, from the start or from their answers in `history`."""
        return Learner(self, student, None if history is None else read_history(history))

    @checked
    def load_learner(self, path: PathLike | Bytes) -> Learner:
        """Load a state from `learner.save` or `learner.to_bytes`. One of another model raises
        `StoredFileError`."""
        engine = OnlineEngine(self)
        return Learner._from_state(engine, engine.load_state(path))

    @checked
    def learners(self, history: Log | Source | None = None) -> Learners:
        """Track many students at once: at first none, or all those of `history`."""
        engine = OnlineEngine(self)
        states = [] if history is None else replay_history(engine.fit, read_history(history))
        return Learners(engine, states)

    @checked
    def load_learners(self, states: Iterable[Bytes] | Mapping[str, Bytes]) -> Learners:
        """Load `states` from `learners.to_bytes()`, or from a list of single learners' bytes."""
        return Learners._from_bytes(OnlineEngine(self), states)

    @as_fitted
    def predict_next(
        self, history: Log, pairs: Source | Iterable[object], **reading: Any
    ) -> pd.DataFrame:
        """Return the probabilities of future answers, each as the very next one after `history`.

        `pairs` is a table of `student` and `question`, with any further columns that the model
        uses; or a list of `(student, question)`, or of records. A list of questions, or a table
        without students, applies to every student. `reading` takes `read_log`'s column keywords,
        `encoding`, `dayfirst` and `cohort`.

        A pair at the timestamp of its student's last answer belongs to that step, unless `pairs`
        has a `step` column. An earlier timestamp raises `DataError`.
        """
        return predict_next_answers(PinnedFit(self), history, pairs, reading)

    @as_fitted
    def mastery(
        self, history: Log, skills: Id | Iterable[Id] = None, *, timestamp: object = None
    ) -> pd.DataFrame:
        """Return a table of students by skills: the probability of a correct answer to a new,
        typical question.

        Args:
            skills: Only these.
            timestamp: As of this time: later answers are left out, and forgetting runs up to it.
                By default, as of each student's last answer.
        """
        cutoff = parse_cutoff_timestamp(history, timestamp)
        return self._tutor.build_mastery_table(history, skills, cutoff)

    @as_fitted
    def skills(
        self,
        history: Log,
        skills: Id | Iterable[Id] = None,
        *,
        timestamp: object = None,
        threshold: Probability = THRESHOLD,
        practised_only: bool = False,
    ) -> pd.DataFrame:
        """Return `Learner.skills` for all students of `history`, by student and skill; see
        `mastery`.

        Args:
            practised_only: Leave out each student's skills that are not practised.
        """
        table = self._build_skill_table(history, skills, timestamp, threshold, practised_only)
        return table[list(SKILL_COLUMNS)]

    def _build_skill_table(
        self,
        history: Log,
        skills: Id | Iterable[Id],
        timestamp: object,
        threshold: float,
        practised_only: bool,
    ) -> pd.DataFrame:
        """Return the table of `skills` with the further columns `right` and `questions`."""
        cutoff = parse_cutoff_timestamp(history, timestamp)
        return self._tutor.build_skill_table(history, skills, cutoff, threshold, practised_only)

    @property
    def _skill_index(self) -> pd.Index:
        return self._tutor.skill_index

    def _resolve_skill_ids(self, skills: Id | Iterable[Id]) -> list[str]:
        return self._tutor.resolve_skill_ids(skills)

    @as_fitted
    def placement_test(
        self,
        questions: Iterable[Id] | None = None,
        *,
        max_questions: Count = 20,
        standard_error: NonNegative = 0.35,
        max_exposure: Exposure = 0.65,
        seed: Natural | None = None,
    ) -> PlacementTest:
        """Create an adaptive test of one new student, based on two-parameter IRT.

        Args:
            questions: Those that may be asked. By default, all that had training answers,
                or all before any fit.
            max_questions, standard_error: The test is done when it reaches either.
            max_exposure: The fraction of tests in which any one question may be asked.
            seed: Makes the choices repeatable. Without it, they differ from test to test.
        """
        return create_placement_test(
            PinnedFit(self),
            self._item_model,
            questions,
            max_questions=max_questions,
            standard_error=standard_error,
            max_exposure=max_exposure,
            seed=seed,
        )

    @as_fitted
    def difficulties(self) -> pd.DataFrame:
        """Return each question's `skills`, its training `answers`, and `error_probability`: the
        probability that a new student gets it wrong as their first answer. The column
        `difficulty` has the same values."""
        questions = self.catalog_.questions
        error_probability = 1 - self.learner().predict(questions)
        table = {
            "skills": self.catalog_.join_skill_ids().to_strings(),
            "answers": self.counts_,
            "difficulty": error_probability,
            "error_probability": error_probability,
        }
        return pd.DataFrame(table, pd.Index(questions.names, name="question"))

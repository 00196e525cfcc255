"""Access to a fit's tutoring models, and the mastery tables of whole logs."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from graphkt.arguments import format_suggestion
from graphkt.base.estimator import Fit
from graphkt.base.predictor import PinnedFit, Predictor
from graphkt.data import Catalog, Ids, IndexedQuestions
from graphkt.data.ids import Id, as_ids
from graphkt.errors import DataError, Hint, Option
from graphkt.log import Log
from graphkt.tutoring.curriculum import get_prerequisites
from graphkt.tutoring.mastery import NO_SKILLS, MasteryEstimate, find_skill_indices
from graphkt.tutoring.tutoring_models import LazyTutoringModels, TutoringModels, anonymize_log
from graphkt.utils.threads import handle_cpu_contention

MODELS_CACHE_KEY = "tutoring models"  # of a `LazyTutoringModels` in the fit's cache
_MAX_FIT_ROWS = 1_000_000  # of a larger log, a sample of the students is used
_MAX_QUERY_ROWS = 100_000


class Tutor:
    """The skills and tutoring models of `fit`."""

    def __init__(self, fit: PinnedFit) -> None:
        self._fit = fit
        self._catalog = fit.model.catalog_

    @property
    def models(self) -> TutoringModels:
        return self._fit.get_cached(MODELS_CACHE_KEY, self._load_models).get_models()

    def _load_models(self) -> LazyTutoringModels:
        """Load the stored tutoring models, or derive them from a new student's probabilities."""
        if stored_models := getattr(self._fit.model, "tutor_", None):
            return LazyTutoringModels(stored_models)
        names = self._catalog.questions.names
        probabilities = [np.zeros(0)]
        for start in range(0, len(names), _MAX_QUERY_ROWS):
            catalog = Catalog.from_question_ids(Ids(names[start : start + _MAX_QUERY_ROWS]))
            count = len(catalog.questions)
            offsets, questions = np.array([0, count]), np.arange(count, dtype=np.int32)
            query = Log.from_single_steps(Ids([""]), catalog, offsets, questions)
            items = self._fit.questions.index_questions(catalog)
            with handle_cpu_contention():
                probabilities.append(self._fit.trace_batch(query, items, [{}])[0])
        counts, predicted = self._fit.model.counts_, np.concatenate(probabilities)
        models = TutoringModels.from_predictions(self._catalog, counts, predicted)
        with handle_cpu_contention():
            return LazyTutoringModels(models.align_with(self._fit, None, seed=0))

    @property
    def skill_index(self) -> pd.Index:
        names = self._catalog.skills.names or [NO_SKILLS]
        return self._fit.get_cached("skills", lambda: pd.Index(names, name="skill"))

    def resolve_skill_ids(self, skills: Id | Iterable[Id]) -> list[str]:
        """Return the ids of `skills`, which are ids or display names."""
        known = self.skill_index
        ids_by_name = {name: skill for skill, name in self._catalog.skill_names.items()}
        ids = [s if s in known else ids_by_name.get(s, s) for s in as_ids(skills, "skill")]
        for skill in ids:
            if skill not in known:
                hint = format_suggestion(skill, [*known, *ids_by_name])
                raise DataError(f"the model knows no skill {skill!r}{hint}")
        if not ids:
            raise DataError("skills is empty")
        return ids

    def build_mastery_table(
        self, history: Log, skills: Id | Iterable[Id], timestamp: float | None
    ) -> pd.DataFrame:
        """Implement `Model.mastery`, with `timestamp` in seconds."""
        labels, indices = self._select_skills(skills)
        values = self._estimate_mastery(history, timestamp).compute_mastery(indices)
        students = pd.Index(history.students.names, name="student")
        return pd.DataFrame(values, students, labels, copy=False)

    def build_skill_table(
        self,
        history: Log,
        skills: Id | Iterable[Id],
        timestamp: float | None,
        threshold: float,
        practised_only: bool,
    ) -> pd.DataFrame:
        """Return `MasteryEstimate.build_table` for `history`, indexed by student and skill."""
        labels, indices = self._select_skills(skills)
        estimate = self._estimate_mastery(history, timestamp)
        table = estimate.build_table(indices, threshold, practised_only)
        codes = [table.pop("student"), table.pop("column")]
        index = pd.MultiIndex([history.students.names, labels], codes, names=["student", "skill"])
        return table.set_axis(index)

    def _select_skills(self, skills: Id | Iterable[Id]) -> tuple[pd.Index, np.ndarray]:
        if skills is None:
            return self.skill_index, find_skill_indices(self._catalog)
        ids = list(dict.fromkeys(self.resolve_skill_ids(skills)))
        return pd.Index(ids, name="skill"), find_skill_indices(self._catalog, ids)

    def _estimate_mastery(self, history: Log, timestamp: float | None) -> MasteryEstimate:
        if not history.labelled:
            raise DataError(f"{history.name} has answers without labels, so it cannot be a history")
        items = self._fit.questions.index_questions(history.catalog)
        self._require_known_questions(history, items)
        return MasteryEstimate.from_log(self.models.mastery_model, history, items, timestamp)

    def _require_known_questions(self, history: Log, items: IndexedQuestions) -> None:
        if not len(self._catalog.skills) or items.skills.any() or (items.known >= 0).any():
            return
        example = history.catalog.questions.names[0]
        message = f"the model knows no question or skill of {history.name}, such as {example!r}"
        for question in self._catalog.questions:
            if question.endswith(f"/{example}"):
                quiz = Option("quiz", question.rpartition("/")[0])
                hint = Hint("For {}, read the file with {}.", repr(question), quiz)
                raise DataError(f"{message}.", hint)
        raise DataError(message)


def defer_tutoring_fit(model: Predictor, fit: Fit, seed: int) -> LazyTutoringModels:
    """Return the tutoring models of `model`, which keep only what they need of its `fit` until
    their first use."""
    log, edges = anonymize_log(fit.log.sample(_MAX_FIT_ROWS, seed)), get_prerequisites(fit.log)
    previous = None
    if fit.previous is not None:
        previous = Tutor(PinnedFit(fit.previous)).models.reindex_skill_sets(fit.former_sets)
    fit_models = partial(TutoringModels.fit, log, model.counts_, edges, seed, previous)
    if not model.has_forgetting_curves:
        return LazyTutoringModels(fit_models)
    snapshot = model._take_snapshot()
    snapshot._fit_cache = {}  # the model's cache will hold the result, which would be a cycle
    return LazyTutoringModels(lambda: fit_models().align_with(PinnedFit(snapshot), log, seed))

"""The models that are fitted beside every predictor, for mastery, recommendation and placement."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logit

from graphkt.base.predictor import PinnedFit
from graphkt.data import Catalog, Ids
from graphkt.data.ids import Column
from graphkt.features.difficulty import Difficulty
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.tutoring.curriculum import Curriculum
from graphkt.tutoring.fading import align_fading
from graphkt.tutoring.item_model import ItemModel
from graphkt.tutoring.mastery_model import MasteryModel
from graphkt.utils.threads import get_process_state, handle_cpu_contention

_MIN_PROBABILITY = 0.01
_ASSUMED_STD = 0.5  # of a difficulty that is derived from predictions


@storable(
    "Tutor",
    1,
    "abilities course items",
    abilities="mastery_model",
    course="curriculum",
    items="item_model",
)
@dataclass(frozen=True, eq=False)
class TutoringModels:
    mastery_model: MasteryModel
    curriculum: Curriculum
    item_model: ItemModel

    @classmethod
    def fit(
        cls, log: Log, counts: np.ndarray, edges: np.ndarray, seed: int, previous: Self | None
    ) -> Self:
        """Fit on `log`, adding to `previous`. `counts` is each question's number of answers in all
        fits so far, and `edges` becomes `Curriculum.prerequisites`."""
        return cls(
            MasteryModel.fit(log, counts, seed, previous.mastery_model if previous else None),
            Curriculum.fit(log, edges, previous.curriculum if previous else None),
            ItemModel.fit(log, previous.item_model if previous else None),
        )

    def reindex_skill_sets(self, former_sets: np.ndarray) -> Self:
        """Return a copy for an extended catalog; see `Fit.former_sets`."""
        difficulty = self.mastery_model.difficulty.reindex_skill_sets(former_sets)
        return replace(self, mastery_model=replace(self.mastery_model, difficulty=difficulty))

    def align_with(self, fit: PinnedFit, log: Log | None, seed: int) -> Self:
        """Return a copy whose mastery fades as `fit` predicts; see `align_fading`."""
        return replace(self, mastery_model=align_fading(self.mastery_model, fit, log, seed))

    @classmethod
    def from_predictions(
        cls, catalog: Catalog, counts: np.ndarray, probabilities: np.ndarray
    ) -> Self:
        """Derive them from a new student's `probabilities`, for a model whose answers are not
        available: a pre-trained one, or one from a file of format 1."""
        by_question = -logit(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        mean = float(by_question @ (counts + 1) / max(np.sum(counts + 1), 1))
        spread = by_question.std() if len(by_question) else 0
        difficulty = Difficulty(
            by_question=by_question,
            posterior_std=np.full(len(by_question), _ASSUMED_STD),
            by_set=np.zeros(catalog.num_skill_sets),
            by_skill=catalog.average_by_skill(by_question, counts + 1) - mean,
            by_question_type=np.zeros(1),
            mean=mean,
            prior_std=max(float(spread), _ASSUMED_STD),
        )
        return cls(
            MasteryModel.from_difficulty(difficulty, catalog, counts),
            Curriculum.from_catalog_order(catalog),
            ItemModel.from_difficulties(catalog, by_question),
        )


class LazyTutoringModels:
    """Fits the models on first use, and then releases the inputs. Copies of a model share it.

    They take many times as long as a fit of BKT or IRT, and a model that is only scored needs
    none. Pickling counts as a use, so no answers leave the process.
    """

    def __init__(self, content: Callable[[], TutoringModels] | TutoringModels) -> None:
        self._content = content

    def get_models(self) -> TutoringModels:
        if isinstance(self._content, TutoringModels):
            return self._content
        with get_process_state().cache_lock, handle_cpu_contention():
            if not isinstance(self._content, TutoringModels):
                self._content = self._content()
            return self._content

    def __reduce__(self) -> tuple[type["LazyTutoringModels"], tuple[TutoringModels]]:
        return LazyTutoringModels, (self.get_models(),)


def anonymize_log(log: Log) -> Log:
    """Return `log` with only questions, labels, and seconds since each student's first answer.

    Each student's id becomes its rank, which keeps the order that seeded sampling depends on.
    """
    names = log.students.names
    ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    columns: dict[str, Column] = {}
    if log.times is not None:
        first_times = np.fmin.reduceat(log.times, log.offsets[:-1])
        columns["timestamp"] = log.times - first_times[log.student]
    students = Ids(f"{rank:010d}" for rank in ranks.tolist())
    return Log(students, log.catalog, log.offsets, log.question, log.correct, log.history, columns)

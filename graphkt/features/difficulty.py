"""Cross-fitted question difficulty, shrunk towards skills, attributes and neighbors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from graphkt.data import Catalog, IndexedQuestions
from graphkt.data.attributes import TYPE_ATTRIBUTE, AttributeEncoder
from graphkt.features import teacher_ratings
from graphkt.log import Log
from graphkt.log.folds import assign_folds
from graphkt.solvers.irt import rasch
from graphkt.solvers.irt.ard import select_prior_variances
from graphkt.storage import storable
from graphkt.utils import ragged
from graphkt.utils.ragged import take_rows_or_zeros

_PRIOR_VARIANCES = {"mean": 0.5, "type": 0.2, "set": 0.1, "skill": 0.2, "neighbors": 1, "cells": 1}
_RELEVANCE_QUESTIONS = 10_000  # sample size for selecting the relevant attributes


@storable("AttributeEffects", 1, "encoder effects by_question")
@dataclass(frozen=True, eq=False)
class AttributeEffects:
    """The contribution of the relevant attributes to a question's prior mean difficulty."""

    encoder: AttributeEncoder
    effects: np.ndarray
    by_question: np.ndarray

    def compute_effects(self, items: IndexedQuestions) -> np.ndarray:
        """Return the contribution for each of `items`, encoding the attributes of new ones."""
        effects = take_rows_or_zeros(self.by_question, items.known)
        is_new = (items.known < 0) | (items.known >= len(self.by_question))
        if is_new.any():
            rows, inverse_index = np.unique(items.row[is_new], return_inverse=True)
            new_effects = self.encoder.transform(items.catalog, rows) @ self.effects
            effects[is_new] = new_effects[inverse_index]
        return effects


@storable(
    "Difficulty",
    3,
    "by_question doubt by_set by_skill by_kind mean spread attributes sums by_neighbours answers",
    by_kind="by_question_type",
    spread="prior_std",
    answers="answer_count",
    doubt="posterior_std",
)
@dataclass(frozen=True, eq=False)
class Difficulty:
    """Difficulties in logits. An unanswered question gets the prior mean of its description."""

    by_question: np.ndarray
    posterior_std: np.ndarray
    by_set: np.ndarray
    by_skill: np.ndarray
    by_question_type: np.ndarray
    mean: float
    prior_std: float  # of difficulties around their prior means
    attributes: AttributeEffects | None = None
    # For a later fit: the result of `rasch.compute_likelihood`, and the neighbors' contribution.
    sums: np.ndarray | None = None
    by_neighbours: np.ndarray | None = None
    answer_count: int = 0

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> "Difficulty":
        """Return the prior, in which only teacher ratings in `catalog` distinguish questions."""
        attributes = None
        by_question = np.zeros(len(catalog.questions), np.float32)
        if encoder := teacher_ratings.build_rating_encoder(catalog):
            effects = np.array([teacher_ratings.LOGITS_PER_LEVEL], np.float32)
            by_question = encoder.transform(catalog) @ effects
            attributes = AttributeEffects(encoder, effects, by_question)
        prior_std = rasch.PRIOR_VARIANCE**0.5
        posterior_std = np.full_like(by_question, prior_std)
        by_set = by_skill = by_type = np.zeros(0, np.float32)
        return cls(
            by_question, posterior_std, by_set, by_skill, by_type, 0.0, prior_std, attributes
        )

    def compute_prior_mean(self, items: IndexedQuestions) -> np.ndarray:
        """Return the difficulty of `items` from their skills, types and attributes alone."""
        by_set = take_rows_or_zeros(self.by_set, items.skill_set)
        by_tag = take_rows_or_zeros(self.by_skill, items.skills)
        by_type = take_rows_or_zeros(self.by_question_type, items.type_index)
        expected = self.mean + by_set + ragged.average_lists(items.offsets, by_tag) + by_type
        return expected + self.attributes.compute_effects(items) if self.attributes else expected

    def reindex_skill_sets(self, former_sets: np.ndarray) -> "Difficulty":
        """Return a copy for an extended catalog; see `Catalog.map_previous_skill_sets`."""
        return replace(self, by_set=take_rows_or_zeros(self.by_set, former_sets))

    def lookup_difficulty(
        self, items: IndexedQuestions
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the posterior mean, the prior mean and the posterior std of `items`."""
        difficulty, std = self.lookup_posterior(items)
        return difficulty, self.compute_prior_mean(items), std

    def lookup_posterior(self, items: IndexedQuestions) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and standard deviation of the difficulty of `items`."""
        is_new = (items.known < 0) | (items.known >= len(self.by_question))
        if not is_new.any():
            return self.by_question[items.known], self.posterior_std[items.known]
        difficulty = take_rows_or_zeros(self.by_question, items.known)
        std = take_rows_or_zeros(self.posterior_std, items.known)
        difficulty = np.where(is_new, self.compute_prior_mean(items), difficulty)
        return difficulty, np.where(is_new, self.prior_std, std)

    def build_warm_start(self, items: IndexedQuestions) -> rasch.WarmStart:
        """Return the initial state of a fit of `items` on additional answers."""
        difficulty, expected, std = self.lookup_difficulty(items)
        if self.sums is not None and self.by_neighbours is not None:
            sums = take_rows_or_zeros(self.sums.T, items.known).T
            shift = take_rows_or_zeros(self.by_neighbours, items.known)
            return rasch.WarmStart(difficulty, sums, shift)
        # A prior, a difficulty derived from predictions, and a fit from a file of format 1 or 2
        # have no sums. These pseudo-observations give the same posterior.
        precision = np.where(std < self.prior_std, std**-2 - self.prior_std**-2, 0)
        sums = np.array([precision, precision * difficulty])
        return rasch.WarmStart(difficulty, sums, (precision > 0) * (difficulty - expected))


@dataclass(frozen=True, eq=False)
class CrossFittedDifficulty:
    """Difficulties for each training student that were fitted without that student's fold.

    Otherwise a model learns to rely on a feature that contains the label it predicts.
    """

    full: Difficulty
    fold_by_student: dict[str, int]
    tables: np.ndarray  # [3, folds, questions], ordered as in `Difficulty.lookup_difficulty`

    def get_row_folds(self, log: Log) -> np.ndarray:
        """Return the fold of each row of `log`."""
        return np.array([self.fold_by_student[student] for student in log.students])[log.student]

    def lookup_rows(self, log: Log) -> np.ndarray:
        """Return `[3, rows]`: the entries of `tables` for the rows of `log`."""
        return self.tables[:, self.get_row_folds(log), log.question]


def lookup_row_difficulty(
    source: Difficulty | CrossFittedDifficulty, log: Log, items: IndexedQuestions
) -> np.ndarray:
    """Return `[3, rows]`: the values of `Difficulty.lookup_difficulty` for each row of `log`."""
    if isinstance(source, CrossFittedDifficulty):
        return source.lookup_rows(log)
    return np.array(source.lookup_difficulty(items.take(log.question)), np.float32)


def fit_difficulty(
    log: Log,
    seed: int,
    neighbor_design: sparse.csr_array | None = None,
    previous_fit: Difficulty | None = None,
    abilities: np.ndarray | None = None,
    cell_design: sparse.csr_array | None = None,
) -> CrossFittedDifficulty:
    """Fit a Rasch model on the target rows of `log`.

    Args:
        neighbor_design: Questions by additional effects, each with a prior variance of 1.
        previous_fit: A fit on previous answers, whose likelihood is included.
        abilities: The student's ability at each row, which replaces the Rasch estimate.
        cell_design: As `neighbor_design`, but derived from the catalog, so complete in every fit.
    """
    fold = assign_folds(log, rasch.FOLD_COUNT, seed)
    responses = rasch.RaschResponses(
        offsets=log.offsets,
        starts=log.own_starts,
        fold=fold,
        question=log.question,
        correct=log.correct,
        skill_set=log.catalog.items.skill_set,
        abilities=np.zeros(0) if abilities is None else abilities,
    )
    previous_fit = previous_fit or Difficulty.from_catalog(log.catalog)
    warm_start = previous_fit.build_warm_start(log.catalog.items)
    answer_count = previous_fit.answer_count + len(log)
    blocks = _build_design_blocks(log.catalog)
    if neighbor_design is not None:
        # The previous neighbor effects keep the weight of the answers that this log does not hold.
        fraction = min(len(log.question) / answer_count, 1)
        blocks["neighbors"] = neighbor_design * fraction**0.5
        warm_start = warm_start._replace(shift=warm_start.shift * (1 - fraction))
    if cell_design is not None:
        blocks["cells"] = cell_design
    full, tables = _fit_rasch(responses, log.catalog, blocks, warm_start)
    full = replace(full, answer_count=answer_count)
    return CrossFittedDifficulty(full, dict(zip(log.students, fold.tolist(), strict=True)), tables)


def _fit_rasch(
    responses: rasch.RaschResponses,
    catalog: Catalog,
    blocks: dict[str, sparse.csr_array],
    warm_start: rasch.WarmStart,
) -> tuple[Difficulty, np.ndarray]:
    """Return the fit on all `responses`, and the `CrossFittedDifficulty.tables`."""
    design = sparse.hstack([b.tocsr() for b in blocks.values()], format="csr", dtype=np.float32)
    widths = [block.shape[1] for block in blocks.values()]
    group = np.repeat(list(blocks), widths)
    precision = np.array([1 / _PRIOR_VARIANCES[name] for name in blocks], np.float32).repeat(widths)
    fit = rasch.fit_rasch(responses, design, precision, warm_start)
    attributes = None
    by_rating = np.zeros(len(catalog.questions), np.float32)
    rating_encoder = teacher_ratings.build_rating_encoder(catalog)
    rating_parts = rating_encoder.parts if rating_encoder else {}
    unexplained = fit._replace(sums=rasch.shift_likelihood(fit.sums, warm_start.shift))
    variances = _select_attributes(catalog, unexplained, design, precision)
    if variances := variances | dict.fromkeys(rating_parts, teacher_ratings.EFFECT_VARIANCE):
        encoder = AttributeEncoder(catalog.encoder.parts | rating_parts)
        encoder = encoder.select_attributes(list(variances))
        encoded = sparse.csr_array(encoder.transform(catalog))
        widths = [part.width for part in encoder.parts.values()]
        design = sparse.hstack([design, encoded], format="csr")
        group = np.append(group, ["attributes"] * encoder.width)
        precision = np.append(precision, 1 / np.repeat([*variances.values()], widths))
        effects = np.zeros(encoder.width, np.float32)
        for name in rating_parts:
            effects[encoder.spans[name]] = teacher_ratings.LOGITS_PER_LEVEL
        by_rating = encoded @ effects
        rated_start = warm_start._replace(shift=warm_start.shift + by_rating)
        fit = rasch.fit_rasch(responses, design, precision.astype(np.float32), rated_start)
        effects += fit.effects[group == "attributes"]
        attributes = AttributeEffects(encoder, effects, by_question=encoded @ effects)
    is_neighbor = group == "neighbors"
    full = Difficulty(
        by_question=fit.full.mean,
        posterior_std=fit.full.std,
        by_set=fit.effects[group == "set"],
        by_skill=fit.effects[group == "skill"],
        by_question_type=fit.effects[group == "type"],
        mean=fit.effects[group == "mean"].item(),
        prior_std=fit.variance**0.5,
        attributes=attributes,
        sums=fit.sums.astype(np.float32),
        by_neighbours=(warm_start.shift + design @ (is_neighbor * fit.effects)).astype(np.float32),
    )
    columns = np.flatnonzero(~is_neighbor & (group != "cells"))  # of the question's description
    expected = design[:, columns] @ fit.effects_without_fold[columns] + by_rating[:, None]
    return full, np.array([fit.without_fold.mean, expected.T, fit.without_fold.std], np.float32)


def _select_attributes(
    catalog: Catalog, fit: rasch.RaschFit, design: sparse.csr_array, precision: np.ndarray
) -> dict[str, float]:
    """Return the prior variance of each attribute that explains more than `design` does."""
    names = [name for name in catalog.encoder.parts if name != TYPE_ATTRIBUTE]  # `design` has it
    if not names:
        return {}
    encoder = catalog.encoder.select_attributes(names)
    answered = np.flatnonzero(fit.sums[0] > 0)
    questions = answered[:: len(answered) // _RELEVANCE_QUESTIONS + 1]
    encoded = encoder.transform(catalog, questions)
    spans = [*encoder.spans.values()]
    variances = select_prior_variances(fit, design, precision, questions, encoded, spans)
    return {name: variance for name, variance in zip(names, variances, strict=True) if variance}


def _build_design_blocks(catalog: Catalog) -> dict[str, sparse.csr_array]:
    """Return the design matrix's blocks, each of questions by effects."""
    items = catalog.items
    count = len(items)

    def encode_one_hot(codes: np.ndarray, width: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(count), codes, np.arange(count + 1)), (count, width))

    tags = catalog.build_tag_matrix(with_null_skill=True)
    return {
        "mean": encode_one_hot(np.zeros(count, int), 1),
        "type": encode_one_hot(items.type_index, len(catalog.question_types.ids) + 1),
        "set": encode_one_hot(items.skill_set, catalog.num_skill_sets),
        "skill": tags.multiply(1 / np.diff(items.offsets)[:, None]),
    }

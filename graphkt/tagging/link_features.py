"""Features of candidate links between a question and a skill."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from graphkt.data import Catalog
from graphkt.data.attributes import OneHot, Scaling
from graphkt.data.ids import as_labels
from graphkt.features.co_practice import NEAR_REACH, compute_natural_rank, count_co_practice
from graphkt.log import Log
from graphkt.tagging import voters

_PRACTICE_REACHES = (1, NEAR_REACH)
_ID_REACHES = (1, 16)
_PRIOR_QUESTIONS = 2  # the weight of the overall variance in a skill's variance
_EPSILON = 1e-9


class CandidateLinks(NamedTuple):
    """Candidate links, sorted by question and then by descending votes."""

    question: np.ndarray
    skill: np.ndarray
    features: np.ndarray


class LinkFeatureExtractor:
    """Link features from co-practice, ids and attributes. No answer's label is read."""

    def __init__(self, log: Log, candidates: int) -> None:
        self.candidates = candidates
        self.rank = compute_natural_rank(log.catalog.questions)
        self.sources: list[voters.VoteSource] = [
            *(voters.Neighbours(count_co_practice(log, reach)) for reach in _PRACTICE_REACHES),
            *(voters.NearbyIds(self.rank, reach) for reach in _ID_REACHES),
            voters.SameGroup(np.zeros(log.num_questions, np.int32), candidates),
        ]
        # The questions of one skill are assigned about equally often.
        self.measures = [np.log1p(np.bincount(log.question, minlength=log.num_questions))]
        self._add_attributes(log.catalog)

    def _add_attributes(self, catalog: Catalog) -> None:
        """Add a separate source for each attribute, so an uninformative one masks no other."""
        for name, part in catalog.encoder.parts.items():
            if isinstance(part, OneHot):
                group = as_labels(catalog.attributes[name]).codes + 1
                self.sources.append(voters.SameGroup(group, self.candidates))
                continue
            columns = catalog.encoder.select_attributes([name]).transform(catalog)
            if isinstance(part, Scaling):
                self.measures.append(columns[:, 0])
            else:
                self.sources.append(voters.SimilarVectors(columns))
        if "text" in catalog.attributes and "text" not in catalog.encoder.parts:
            text = as_labels(catalog.attributes["text"])
            with suppress(ValueError):  # there is no word in any text
                words = TfidfVectorizer(sublinear_tf=True).fit_transform([*text.ids, ""])
                self.sources.append(voters.SimilarVectors(sparse.csr_array(words)[text.codes]))

    def extract_candidates(
        self,
        questions: np.ndarray,
        tags: sparse.csr_array,
        required_pairs: sparse.csr_array | None = None,
    ) -> CandidateLinks:
        """Return the skills with the most votes for `questions`, which have none of `tags`.

        Args:
            required_pairs: A `[questions, skills]` matrix of pairs to include in any case.
        """
        all_votes = [source(questions, tags) for source in self.sources]
        fractions = [
            sparse.diags_array(1 / (votes.voters + _EPSILON)) @ votes.by_skill
            for votes in all_votes
        ]
        total = sum(fractions[1:], fractions[0])
        candidates = voters.select_top_k(total, self.candidates)
        if required_pairs is not None:
            candidates = candidates + required_pairs
        row, skill = candidates.nonzero()
        order = np.lexsort((-total[row, skill], row))
        row, skill = row[order], skill[order]
        columns = [np.log1p(tags.sum(axis=0))[skill]]
        for votes, fraction in zip(all_votes, fractions, strict=True):
            pair_fraction = fraction[row, skill]
            best = fraction.max(axis=1).toarray().ravel()
            columns += [pair_fraction, pair_fraction - best[row], np.log1p(votes.voters)[row]]
        for measure in self.measures:
            mean, std = _compute_skill_statistics(measure, tags)
            columns.append(np.abs(measure[questions[row]] - mean[skill]) / std[skill])
        return CandidateLinks(questions[row], skill, np.stack(columns, axis=1, dtype=np.float32))


def _compute_skill_statistics(
    measure: np.ndarray, tags: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of `measure` over each skill's questions."""
    question_counts = tags.sum(axis=0)
    mean = measure @ tags / np.maximum(question_counts, 1)
    squares = measure**2 @ tags - question_counts * mean**2
    variance = (squares + _PRIOR_QUESTIONS * measure.var()) / (question_counts + _PRIOR_QUESTIONS)
    return mean, np.sqrt(variance.clip(_EPSILON))

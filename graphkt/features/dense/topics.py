"""Clusters of questions with similar vectors, which replace skills in a log that has none."""

from dataclasses import dataclass, replace

import numpy as np

from graphkt.data import Catalog, IndexedQuestions
from graphkt.data.attributes import AttributeEncoder, Projection
from graphkt.storage import storable

_GROUPING_COUNT = 4  # several groupings smooth the cluster boundaries
_TOPIC_COUNT_FACTOR = 2  # the topic count is this times the square root of the question count
_MAX_TOPICS = 256
_BLOCK_QUESTIONS = 8192


@storable("Topics", 1, "encoder centres by_question")
@dataclass(frozen=True, eq=False)
class Topics:
    """Each grouping samples questions as centers. A question joins the nearest, by cosine."""

    encoder: AttributeEncoder
    centres: np.ndarray  # [groupings, topics, width], of unit length
    by_question: np.ndarray  # [questions, groupings]

    @classmethod
    def fit(cls, catalog: Catalog, seed: int) -> "Topics | None":
        """Return the topics of `catalog`, or None if its questions have skills or no vectors."""
        parts = catalog.encoder.parts
        names = [name for name, part in parts.items() if isinstance(part, Projection)]
        if len(catalog.skills) or not names:
            return None
        encoder = catalog.encoder.select_attributes(names)
        has_vector = np.any([catalog.has_attribute(name) for name in names], axis=0)
        candidates = np.flatnonzero(has_vector)
        count = min(int(_TOPIC_COUNT_FACTOR * len(candidates) ** 0.5), _MAX_TOPICS, len(candidates))
        rng = np.random.default_rng(seed)
        samples = [rng.choice(candidates, count, replace=False) for _ in range(_GROUPING_COUNT)]
        centers = np.array([encoder.transform(catalog, questions) for questions in samples])
        centers /= np.linalg.norm(centers, axis=2, keepdims=True) + np.finfo(np.float32).tiny
        no_questions = np.zeros((0, _GROUPING_COUNT), np.int32)
        return cls(encoder, centers, no_questions).extend_catalog(catalog)

    def extend_catalog(self, catalog: Catalog) -> "Topics":
        """Return a copy that also covers the new questions of `catalog`."""
        new = self._assign_topics(catalog, np.arange(len(self.by_question), len(catalog.questions)))
        return replace(self, by_question=np.concatenate([self.by_question, new]))

    def _assign_topics(self, catalog: Catalog, questions: np.ndarray) -> np.ndarray:
        """Return `[questions, groupings]`: topics from 1, across groupings; 0 without a vector."""
        grouping_count, topic_count, _ = self.centres.shape
        first_topics = 1 + topic_count * np.arange(grouping_count)
        topic_indices = np.empty((len(questions), grouping_count), np.int32)
        for start in range(0, len(questions), _BLOCK_QUESTIONS):
            block = slice(start, start + _BLOCK_QUESTIONS)
            vectors = self.encoder.transform(catalog, questions[block])
            nearest = (vectors @ self.centres.mT).argmax(axis=2).T
            topic_indices[block] = vectors.any(axis=1, keepdims=True) * (first_topics + nearest)
        return topic_indices

    def tag_questions(self, items: IndexedQuestions) -> IndexedQuestions:
        """Return `items` with their topics as their skills."""
        topics = self.by_question[items.known]
        if len(new := np.flatnonzero(items.known < 0)):
            topics[new] = self._assign_topics(items.catalog, items.row[new])
        offsets = np.arange(len(items) + 1) * topics.shape[1]
        return replace(items, offsets=offsets, skills=topics.ravel())

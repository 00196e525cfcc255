"""The order of a course: its prerequisites, and the order in which training students took it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from graphkt.data import Catalog
from graphkt.graph.deferred_transforms import is_label_dependent
from graphkt.graph.edge_types import PREREQUISITE_OF
from graphkt.graph.overlay import apply_steps
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils import ragged

_SUCCESSOR_COUNT = 3  # a skill has transitions to this many that a student begins after it
_WALK_LENGTH, _WALK_DISCOUNT = 4, 0.6  # of the random walk that finds the next skills
_FIRST_DECILE = 1.28  # standard deviations below the mean


@storable(
    "Course",
    1,
    "question_sums steps step_counts prerequisites",
    question_sums="position_sums",
    steps="transitions",
    step_counts="transition_weights",
)
@dataclass(frozen=True, eq=False)
class Curriculum:
    """Skills are indexed from 1, with 0 for none. In `transitions`, -1 is the start.

    A question's position, for one student, is the number of questions attempted before it.
    """

    position_sums: np.ndarray  # [3, questions]: of the powers 0, 1 and 2, over first attempts
    transitions: np.ndarray  # [2, pairs]: a skill, and one that was begun soon after it was
    transition_weights: np.ndarray
    prerequisites: np.ndarray  # [2, pairs]: a skill, and one that builds on it

    @classmethod
    def from_catalog_order(cls, catalog: Catalog) -> Self:
        """Create one from the order of the questions in `catalog`, for a model without answers."""
        positions = np.arange(len(catalog.questions), dtype=np.float64)
        sums = np.array([np.ones_like(positions), positions, positions**2])
        no_pairs = np.zeros((2, 0), np.int64)
        return cls(sums, no_pairs, np.zeros(0), no_pairs)

    @classmethod
    def fit(cls, log: Log, prerequisites: np.ndarray, previous: Self | None = None) -> Self:
        """Fit on the order of the target rows of `log`, adding to `previous`. No label is read."""
        rows = _find_first_rows(log.student, log.question)
        is_start = ragged.mark_run_starts(log.student[rows])
        position = np.arange(len(rows)) - ragged.find_run_starts(is_start)
        is_target = log.is_target[rows]
        question, position = log.question[rows][is_target], position[is_target].astype(np.float64)
        powers = [np.bincount(question, position**n, log.num_questions) for n in range(3)]
        sums = np.array(powers, float)
        transitions, weights = _list_transitions(log, rows)
        if previous is not None:
            sums[:, : previous.position_sums.shape[1]] += previous.position_sums
            transitions = np.concatenate([previous.transitions, transitions], axis=1)
            weights = np.concatenate([previous.transition_weights, weights])
            prerequisites = _merge_prerequisites(previous.prerequisites, prerequisites)
        shape = (log.num_skills + 2, log.num_skills + 1)
        merged = sparse.csr_array((weights, (transitions[0] + 1, transitions[1])), shape).tocoo()
        transitions = np.stack([merged.row - 1, merged.col]).astype(np.int64)
        return cls(sums, transitions, merged.data, np.unique(prerequisites, axis=1))

    @cached_property
    def earliest_positions(self) -> np.ndarray:
        """By question: the first decile of its position; inf if no student has attempted it."""
        counts, sums, squares = self.position_sums
        mean = sums / np.maximum(counts, 1)
        std = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - mean**2, 0))
        return np.where(counts > 0, np.maximum(mean - _FIRST_DECILE * std, 0), np.inf)

    def score_next_skills(self, recent_skills: np.ndarray, skill_count: int) -> np.ndarray:
        """Return, by skill, how often it is begun soon after `recent_skills`, or soon after the
        start if there are none."""
        source, target = self.transitions
        weights = self.transition_weights
        fractions = weights / np.bincount(source + 1, weights)[source + 1]
        mass: np.ndarray = np.zeros(skill_count + 1)  # the start, and then each skill
        mass[recent_skills + 1 if len(recent_skills) else 0] = 1
        total = np.zeros(skill_count)
        for _ in range(_WALK_LENGTH):
            flow = mass[source + 1] * fractions
            mass = _WALK_DISCOUNT * np.bincount(target + 1, flow, skill_count + 1)
            total += mass[1:]
        return total


def get_prerequisites(log: Log) -> np.ndarray:
    """Return those in the graph of `log`, in the form of `Curriculum.prerequisites`.

    Steps that use labels are run only if one of graphkt's prerequisite transforms is among them
    or follows them.
    """
    if log.edits is not None:
        steps = log.edits.steps
        if not any(hasattr(step, "adds_prerequisites") for step in steps):
            steps = list(takewhile(lambda step: not is_label_dependent(step), steps))
        graph = apply_steps(log, log.edits, steps).graph
        if PREREQUISITE_OF in graph.edges:
            return graph.reindex_nodes(log.catalog).edges[PREREQUISITE_OF]["edge_index"] + 1
    return np.zeros((2, 0), np.int64)


def _merge_prerequisites(previous: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return both sets of edges, without the `previous` ones that are then on a cycle, whose skills
    would block each other forever."""
    edges = np.concatenate([previous, new], axis=1)
    if not new.size:
        return edges
    adjacency = sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (edges.max() + 1,) * 2)
    source, target = csgraph.connected_components(adjacency, connection="strong")[1][previous]
    return np.concatenate([previous[:, source != target], new], axis=1)


def _find_first_rows(student: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return the first row of each pair of `student` and `key`, in ascending order."""
    codes = student.astype(np.int64) << 32 | key
    return np.sort(np.unique(codes, return_index=True)[1])


def _list_transitions(log: Log, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the transitions among `rows`, and their weights, which fall with the distance."""
    offsets, skills = log.catalog.items.gather_skills(log.question[rows])
    tag_rows = rows[ragged.compute_list_indices(offsets)]
    first_tags = _find_first_rows(log.student[tag_rows], skills)
    skills, tag_rows = skills[first_tags].astype(np.int64), tag_rows[first_tags]
    student, is_target = log.student[tag_rows], log.is_target[tag_rows]
    is_start = is_target & (tag_rows == log.offsets[student])
    pairs = [np.stack([np.full(is_start.sum(), -1), skills[is_start]])]
    weights = [np.ones(is_start.sum())]
    for gap in range(1, _SUCCESSOR_COUNT + 1):
        is_pair = (student[gap:] == student[:-gap]) & is_target[gap:]
        pairs.append(np.stack([skills[:-gap][is_pair], skills[gap:][is_pair]]))
        weights.append(np.full(is_pair.sum(), 1 / gap))
    return np.concatenate(pairs, axis=1), np.concatenate(weights)

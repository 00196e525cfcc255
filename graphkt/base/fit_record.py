"""The record of a fit's answer counts and graph, against which later logs are validated."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from graphkt.data import Catalog
from graphkt.data.ids import is_present
from graphkt.errors import DataError
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.leak_summary import GraphSummary
from graphkt.graph.overlay import Edits, GraphPart
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils.logging import log_info


@storable("FitRecord", 1, "answer_counts correct_counts graph edit_digests")
@dataclass(frozen=True, eq=False)
class FitRecord:
    """It covers all fits so far, except those of a file in format 4 or older, which has none.

    Attributes:
        answer_counts, correct_counts: By question, over the training and validation answers.
        edit_digests: For each fit, `Edits.get_digests` of what it read; None if they are unknown.
    """

    answer_counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    correct_counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    graph: GraphSummary = field(default_factory=GraphSummary)
    edit_digests: list[dict[str, str]] | None = None

    def add_fit(
        self, log: Log, parts: Collection[GraphPart], graphs: Iterable[ArrayGraph]
    ) -> "FitRecord":
        """Return the record after a fit on `log`, which read these `parts` of its edits.

        Args:
            graphs: The user's nodes and edges that the fit read, indexed by the log's catalog.
        """
        is_target, question_count = log.is_target, log.num_questions
        is_correct = is_target & (log.correct == 1)
        answer_counts = np.bincount(log.question[is_target], minlength=question_count)
        correct_counts = np.bincount(log.question[is_correct], minlength=question_count)
        answer_counts[: len(self.answer_counts)] += self.answer_counts
        correct_counts[: len(self.correct_counts)] += self.correct_counts
        summary = self.graph
        for graph in graphs:
            summary = summary.merge(GraphSummary.from_graph(graph))
        digests = (log.edits or Edits()).get_digests(parts)
        previous = [other for other in self.edit_digests or () if other != digests]
        return FitRecord(answer_counts, correct_counts, summary, [*previous, digests])

    def list_edits(self) -> list[str]:
        """Return the description of each edit of the graph that a fit read."""
        return list(dict.fromkeys(name for digests in self.edit_digests or () for name in digests))

    def drop_hashes(self) -> "FitRecord":
        """Return the record without the hashes of single nodes' edges, which may be answers."""
        return replace(self, graph=replace(self.graph, neighbour_sets={}))

    def validate_graph(self, log: Log, catalog: Catalog, parts: Collection[GraphPart]) -> None:
        """Raise `DataError` if `with_graph` gave `log` edits that its predictions would ignore.

        Args:
            catalog, parts: The model's fitted catalog, and what it reads of a graph.
        """
        if log.edits is None:
            return
        changed = _find_changed_question_input(log.edits, log.catalog, catalog, parts)
        digests = log.edits.get_digests(parts)
        if changed is None and self.edit_digests and digests not in self.edit_digests:
            changed = min(digests.items() ^ self.edit_digests[-1].items())[0]
            if log.catalog.questions.names != catalog.questions.names:
                # The digests depend on the order of the questions, so they may differ anyway.
                log_info(f"{log.name}: predictions read {changed} from the graph of the fit")
                return
        if changed is not None:
            raise DataError(
                f"the graph of {log.name} differs from that of the fit in {changed}, but "
                "predictions read the graph of the fit. To measure the effect of an edit, fit on "
                "train.with_graph(graph). To predict, pass the log without with_graph."
            )


def _find_changed_question_input(
    edits: Edits, catalog: Catalog, fitted: Catalog, parts: Collection[GraphPart]
) -> str | None:
    """Describe an edit of a known question's tags or attributes that the fit did not have."""
    if not (edits.retagged_questions or edits.attributes):
        return None
    fitted_index = fitted.questions.find(catalog.questions)
    for index in catalog.questions.find(edits.retagged_questions):
        if index >= 0 and fitted_index[index] >= 0:
            skills = catalog.describe_question(index)[0]
            if set(skills) != set(fitted.describe_question(fitted_index[index])[0]):
                return f"the skills of the question {catalog.questions.names[index]!r}"
    known = np.flatnonzero(fitted_index >= 0)
    for name in edits.attributes if "question attributes" in parts else ():
        # An `x` from before other attributes were added differs from their encoding, unedited.
        is_outdated = name == "x" and len(edits.attributes) > 1 and name not in fitted.attributes
        if is_outdated or name not in catalog.attributes:
            continue
        values, fitted_values = catalog.attributes[name][known], fitted.attributes.get(name)
        has_value = is_present(values)
        rows = fitted_index[known[has_value]]
        if len(rows) and not (
            isinstance(fitted_values, np.ndarray)
            and np.array_equal(np.asarray(values)[has_value], fitted_values[rows])
        ):
            return f"the questions' {name!r}"
    return None

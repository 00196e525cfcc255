"""`Log`, the central data type: students' answers in time order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from graphkt.arguments import Count, Natural, ProperShare, checked, format_suggestion, require
from graphkt.data.answers import MIN_EPOCH_SECONDS, UNKNOWN, Answers
from graphkt.data.catalog import Catalog
from graphkt.data.ids import Column, Id, Ids, Labels, as_ids, as_labels
from graphkt.errors import DataError, SettingError
from graphkt.graph.catalog_graph import build_catalog_graph
from graphkt.graph.deferred_transforms import apply_transforms, compute_fingerprint
from graphkt.graph.overlay import Edits, extract_edits
from graphkt.log import joins, splits
from graphkt.log.date_splits import Date
from graphkt.log.overlap import LogOverlap, Repeats
from graphkt.log.splits import DEFAULT_TEST_FRACTION, SplitBy
from graphkt.storage import compute_digest, storable
from graphkt.utils import ragged
from graphkt.utils.logging import format_count, log_info

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData, TemporalData


@storable(
    "Log",
    3,
    "students catalog offsets question correct history columns blind "
    "name split_by split_blind default_features notes edits",
)
@dataclass(frozen=True, eq=False, repr=False)
class Log(Answers):
    """Answers, one row each, grouped by student and in each student's time order.

    Create one with `read_log`, or use a data set's `.log`. A student's first `history` rows are
    context: models read them, but they are not counted, listed, fitted on or scored.

    Every operation that splits, selects or joins logs keeps these invariants, or raises:

    1. No answer is duplicated, and none is invented.
    2. An answer keeps its student, question, label and columns. An unknown label stays unknown.
    3. A student's answers keep their order, and their timestamps never decrease.
    4. A prediction uses no answer of the same step, no later answer, and no unknown label.
    5. Every student has at least one answer that is not history.
    """

    split_by: SplitBy = "student"  # how this part was split; validation splits likewise
    split_blind: bool = False
    default_features: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # how it was read, and every row that was dropped or merged
    edits: Edits | None = None  # from `with_graph`
    # After a split by question, only these are scored. Not stored: no file holds a test part.
    held_questions: tuple[str, ...] = ()

    _advice: ClassVar = "make one with kt.read_log(...), or take a data set's .log"

    @classmethod
    def from_single_steps(
        cls,
        students: Ids,
        catalog: Catalog,
        offsets: np.ndarray,
        question: np.ndarray,
        columns: dict[str, Column] | None = None,
        correct: np.ndarray | None = None,
    ) -> "Log":
        """Build a log in which each student's rows are one step, so that none uses another."""
        labels = np.full(len(question), UNKNOWN, np.int8) if correct is None else correct
        columns = (columns or {}) | {"step": np.zeros(len(question), np.int32)}
        history = np.zeros(len(students), np.int64)
        return cls(students, catalog, offsets, question, labels, history, columns)

    @classmethod
    def unanswered(cls, catalog: Catalog) -> "Log":
        """Return a log with the questions of `catalog` and no answers."""
        return cls.from_single_steps(Ids(), catalog, np.zeros(1, np.int64), np.zeros(0, np.int32))

    @cached_property
    def graph(self) -> "HeteroData":
        """The graph of all questions and skills, with whatever `with_graph` added.

        It holds nothing derived from answers, unless `with_graph` got the output of a transform
        that reads them. That transform is then applied to this log's answers.
        """
        graph = self.graph_before_steps()
        if self.edits is not None:
            graph = apply_transforms(self.edits.steps, graph, self)
        graph._fingerprint = compute_fingerprint(graph)
        return graph

    def graph_before_steps(self) -> "HeteroData":
        """Return a new copy of `graph`, without anything that is derived from answers."""
        graph = build_catalog_graph(self.catalog)
        if self.edits is not None:
            self.edits.add_to(graph, self.catalog)
        return graph

    def with_graph(self, graph: "HeteroData") -> "Log":
        """Return the same answers with a custom `graph`, which `fit` then reads.

        Start from `log.graph`, and change its tags or attributes, or add nodes and edges. The
        output of a `LogTransform` is recomputed inside each fit, from its training answers only.
        """
        from torch_geometric.data import HeteroData

        require("graph", graph, HeteroData)
        catalog, edits = extract_edits(graph, self)
        if self.edits is not None:
            previous_names = [name for name in self.edits.attributes if name in catalog.attributes]
            edits = replace(
                edits,
                attributes=list(dict.fromkeys([*previous_names, *edits.attributes])),
                retagged_questions=(*self.edits.retagged_questions, *edits.retagged_questions),
            )
        if vars(self).get("graph") is graph:  # modified in place; it now belongs to the new log
            del vars(self)["graph"]
        return replace(self.in_catalog(catalog), edits=edits)

    def _report_graph_mutation(self) -> None:
        graph = vars(self).get("graph")
        if graph is not None and graph._fingerprint != compute_fingerprint(graph):
            log_info(
                f"{self.name}: its graph was changed in place, which no fit reads. To fit on it, "
                "use log = log.with_graph(log.graph)"
            )

    def __repr__(self) -> str:
        counts = (len(self), self.num_students, self.num_questions, self.num_skills)
        nouns = ("answer", "student", "question", "skill")
        return f"Log({self.name}: {', '.join(map(format_count, counts, nouns))})"

    @checked
    def to_frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return `columns`, by default all, as a table that `read_log` reads back, without history.

        Its index is that of the rows in the source table.
        """
        is_target = self.is_target
        frame: dict[str, np.ndarray | pd.Index] = {}
        for name in self.column_names if columns is None else columns:
            values = self._require_column(name)[is_target]
            if isinstance(values, Labels):
                blank = "" if name == "skills" else None
                frame[name] = pd.Index([*values.ids, blank]).take(values.codes)
            elif name == "timestamp" and _is_mostly_dates(values):
                frame[name] = np.round(values * 1e6).astype("datetime64[us]")
            else:
                frame[name] = values
        index = self.source[is_target].build_result_index() if self.source else None
        return pd.DataFrame(frame, index)

    def to_temporal_data(self) -> "TemporalData":
        """Return PyG's `TemporalData`, with an event for each row, history too, in time order.

        `src` is the student's index, and `dst` is `num_students` plus the question's; `ids` lists
        the nodes. `t` is the step's timestamp in whole seconds, or its index among the student's
        steps if any timestamp is missing. `step` is shared by the events of one step. `row` is the
        position in `to_frame()`, or -1 for history, and `is_scored` is `scored()`.

        Two fields are known only after the answer: `y`, the label or -1, and `msg`, which is
        `[right, wrong]`. `msg` is zeros for an unknown label, and for a blind log's own answers.
        """
        from graphkt.log.temporal import build_temporal_data

        return build_temporal_data(self)

    @checked
    def split(
        self,
        test: ProperShare | Iterable[Id] | Date = DEFAULT_TEST_FRACTION,
        by: SplitBy = "student",
        seed: Natural = 0,
        blind: bool = False,
    ) -> tuple["Log", "Log"]:
        """Return a training part and a test part, both with the whole graph.

        Args:
            test: A fraction; or a list of students, a date or a list of questions, to match `by`.
            by: What is held out. "student": whole students. "time": each student's latest
                answers. "date": all answers from one timestamp on. The test part of these two has
                the earlier answers as history. "question": students, and questions of which
                training keeps no answer; only those students' answers to them are scored.
            blind: If True, predictions for the test part never use its labels.
        """
        self._report_graph_mutation()
        train, held_out, questions = splits.split_log(self, test, by, seed)
        if questions:
            held_out = replace(held_out, held_questions=questions)
        # Validation students' answers to a few questions would be too few for early stopping.
        train = replace(train, split_by="student" if by == "question" else by, split_blind=blind)
        return train, replace(held_out, split_by=by, split_blind=blind, blind=blind or self.blind)

    def scored(self, skip_first: bool = True) -> np.ndarray:
        """Return a mask of the rows that metrics cover. History is excluded.

        With `skip_first`, so is a student's first answer, if it is alone in its step and the log is
        not blind. After a split by question, only answers to `held_questions` are covered.
        """
        is_scored = super().scored(skip_first)
        if self.held_questions:
            is_scored &= splits.mask_questions(self, self.held_questions)
        return is_scored

    @checked
    def select(self, students: Id | Iterable[Id]) -> "Log":
        """Return the answers of `students`: one id or several."""
        indices = splits.find_required_indices(self, students, self.students, "student")
        if not len(indices):
            raise DataError("students must have at least one id, got none")
        return self.take(pd.unique(indices))

    def students_with(self, **values: Id | Iterable[Id]) -> list[str]:
        """Return the ids of the students who have an answer with `values`, for `split` or `select`.

        `log.split(log.students_with(fold=-1))` is pyKT's split; `fold=[0, 1]` matches either.
        """
        if not values:
            raise SettingError("students_with needs a column and its value, such as fold=0")
        matches = self.is_target
        for name, requested in values.items():
            column = as_labels(self._require_column(name))
            codes = column.ids.find(as_ids(requested))
            if (codes < 0).any():
                missing_value = as_ids(requested)[int(np.argmin(codes))]
                # A value that only one student has may identify them.
                is_shared = pd.Series(self.student).groupby(column.codes).nunique() > 1
                shared_values = column.ids[is_shared.index[is_shared].to_numpy()]
                hint = format_suggestion(missing_value, filter(None, shared_values))
                raise DataError(f"no answer in {self.name} has {name} {missing_value!r}{hint}")
            matches &= np.isin(column.codes, codes)
        return list(self.students[np.unique(self.student[matches])])

    def _require_column(self, name: str) -> Column:
        column = self.column(name)
        if column is None:
            hint = format_suggestion(name, self.column_names)
            raise DataError(f"{self.name} has no column {name!r}{hint}")
        return column

    @checked
    def head(self, answers: Count) -> "Log":
        """Return the first `answers` answers of each student."""
        stops = np.minimum(self.own_starts + answers, self.offsets[1:])
        return self.take(np.arange(self.num_students), stops)

    @checked
    def sample(self, rows: Count, seed: Natural = 0) -> "Log":
        """Return random students with about `rows` rows in total, or all if the log has fewer."""
        if len(self.question) <= rows:
            return self
        students = self.permute_students(seed)
        student_count = np.searchsorted(np.cumsum(np.diff(self.offsets)[students]), rows) + 1
        return self.take(np.sort(students[:student_count]))

    def iter_blocks(self, row_count: int) -> Iterator["Log"]:
        """Yield logs of whole students with about `row_count` rows each, to bound memory."""
        if len(self.question) <= row_count:
            yield self
            return
        starts = np.flatnonzero(ragged.mark_run_starts(self.offsets[:-1] // row_count))
        for first, last in pairwise([*starts, self.num_students]):
            offsets = self.offsets[first : last + 1]
            span = slice(offsets[0], offsets[-1])
            yield self._with_rows(np.arange(first, last), offsets - offsets[0], span)

    def each_student(self) -> Iterable["Log"]:
        """Return a log for each student."""
        return [self] if self.num_students == 1 else self.iter_blocks(row_count=1)

    @checked
    def after(self, earlier: "Log", blind: bool = False, *, repeats: Repeats = None) -> "Log":
        """Return these answers, with the same students' answers in `earlier` as their history.

        Answers that `earlier` holds too are history only; see `extended`. A student's history ends
        at their first late answer, whose prediction must not use later ones.
        """
        if not earlier.labelled:
            raise DataError(f"{earlier.name} has answers without labels, so it cannot be a history")
        overlap = LogOverlap(earlier, self, repeats)
        if overlap.is_duplicate.sum() == len(self):
            raise DataError(
                f"none of these answers is new: {earlier.name} holds them all, so it is not their "
                "history"
            )
        joined = joins.prepend_history(self, earlier, overlap.is_duplicate)
        joined = replace(joined, blind=blind or self.blind, edits=earlier.edits or self.edits)
        return joined._add_overlap_notes(overlap, "each student's history ends at their first one")

    @checked
    def extended(self, later: "Log", *, repeats: Repeats = None) -> "Log":
        """Return one log of these answers and those of `later`, which may have new students.

        Answers that both logs hold, as in a cumulative export, count once. If both have
        timestamps and answer ids, late answers are inserted in time order.

        Args:
            repeats: "merge" or "attempts", needed when `later` starts with the answers that end
                this log, and no timestamps show whether they are duplicates or new attempts.
        """
        overlap = LogOverlap(self, later, repeats)
        joined = joins.append_answers(self, later, overlap.is_duplicate)
        joined = replace(joined, edits=self._merge_edits(later))
        return joined._add_overlap_notes(overlap, "each is inserted in time order")

    def _merge_edits(self, other: "Log") -> Edits | None:
        has_two_edits = self.edits and other.edits and self.edits is not other.edits
        if has_two_edits and compute_digest(self.edits) != compute_digest(other.edits):
            raise DataError(
                "these logs have different graphs: join them first, and then call with_graph"
            )
        return self.edits or other.edits

    def _add_overlap_notes(self, overlap: LogOverlap, late_handling: str) -> "Log":
        """Print the notes of `overlap`, and return a copy that has them in `notes`."""
        notes = list(overlap.notes)
        if late_count := int(overlap.is_late.sum()):
            notes.append(f"accepted {format_count(late_count, 'late answer')}; {late_handling}")
        for note in notes:
            log_info(f"{self.name}: {note}")
        return replace(self, notes=(*self.notes, *notes)) if notes else self

    def in_catalog(self, catalog: Catalog) -> "Log":
        """Return the same answers, indexed by `catalog`, which must have all their questions."""
        if catalog is self.catalog:
            return self
        indices = catalog.questions.find(self.catalog.questions).astype(np.int32)
        return replace(self, catalog=catalog, question=indices[self.question])

    def with_history(self) -> "Log":
        """Return a log in which the history rows are target rows too."""
        return replace(self, history=np.zeros_like(self.history), blind=False, source=None)


def _is_mostly_dates(times: np.ndarray) -> bool:
    return bool(np.sum(times > MIN_EPOCH_SECONDS) > np.sum(times <= MIN_EPOCH_SECONDS))

"""The field types of the feature encoder.

Each encodes a log's rows as entries in its own columns of a sparse matrix. `extend_values` adds the
values of a further log, and preserves the indices of the existing columns.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from graphkt.arguments import format_suggestion
from graphkt.data import Catalog, Ids, IndexedQuestions, Labels
from graphkt.data.ids import Column, as_labels, concatenate_columns
from graphkt.errors import DataError
from graphkt.features.sparse.time_windows import TimeWindows
from graphkt.features.student_sums import Keys, State, running_sums
from graphkt.log import Log
from graphkt.reading.values import cells
from graphkt.storage import storable
from graphkt.utils import ragged
from graphkt.utils.logging import log_info

_COMPONENTS = 8
_KEY_MULTIPLIER = 0x5851F42D4C957F2D  # files store the keys, so it must not change


@dataclass
class FieldInputs:
    """A log, with the catalog and learner state that the fields read."""

    log: Log
    items: IndexedQuestions
    catalog: Catalog  # the fitted catalog
    state: State | None = None
    new_state: State = field(default_factory=dict)

    def get_column(self, name: str) -> Column:
        log = self.log
        attributes = self.catalog.attributes
        if name == "question_type":
            return Labels(self.items.type_index[log.question] - 1, self.catalog.question_types.ids)
        if name in attributes and name not in log.columns and name not in log.catalog.attributes:
            padded = concatenate_columns([attributes[name], None], [len(self.catalog.questions), 1])
            return padded[self.items.known[log.question]]
        if (column := log.column(name)) is not None:
            return column
        if self.state is None:
            hint = format_suggestion(name, [*log.column_names, "wins", "fails", "attempts", "pebg"])
            raise DataError(f"the features need a column {name!r}, which {log.name} lacks{hint}")
        return np.full(len(log.question), np.nan)  # the call to the learner omitted this column

    def parse_numbers(self, name: str) -> np.ndarray:
        values = cells.to_float_column(self.get_column(name), name)
        return np.where(np.isfinite(values), values, np.nan)

    def get_outcome_mask(self, outcome: str) -> np.ndarray:
        """Return 1 for each row that counts as `outcome`: "wins", "fails" or "attempts"."""
        correct = self.log.correct
        return {"wins": correct, "fails": 1 - correct, "attempts": np.ones_like(correct)}[outcome]

    def compute_log_counts(self, outcome: str, keys: Keys, name: str) -> np.ndarray:
        """Return log(1 + previous `outcome` count) for each row's keys. `name` is its state key."""
        memory = (self.state or {}).get(name)
        values = self.get_outcome_mask(outcome)[:, None]
        sums, self.new_state[name] = running_sums(self.log, keys, values, np.ones(1), memory)
        return np.asarray(np.log1p(sums[:, 0]))

    def list_target_values(self, name: str) -> Ids:
        """Return the distinct values of the column `name` in the target rows."""
        return as_labels(self.get_column(name))[self.log.is_target].drop_unused_ids().ids


@dataclass
class FieldEntries:
    offsets: np.ndarray | None  # None if each row has exactly one
    columns: np.ndarray
    values: np.ndarray | float = 1.0

    def count_per_row(self) -> np.ndarray | int:
        return 1 if self.offsets is None else self.offsets[1:] - self.offsets[:-1]

    def as_keys(self) -> Keys:
        if self.offsets is None:
            return Keys.from_single_key(self.columns)
        return Keys(np.arange(len(self.offsets) - 1), self.offsets, self.columns)


@storable("Category", 1, "name ids")
@dataclass(frozen=True, eq=False)
class Category:
    """One of a column's values. Column 0 stands for a missing or an unseen value."""

    name: str
    ids: Ids = field(default_factory=Ids)

    @property
    def width(self) -> int:
        return len(self.ids) + 1

    def extend_values(self, inputs: FieldInputs) -> "Category":
        return replace(self, ids=self.ids.union(inputs.list_target_values(self.name)))

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        column = as_labels(inputs.get_column(self.name))
        return FieldEntries(None, column.reindex_codes(self.ids) + 1)


@storable("Each", 1, "name ordered ids")
@dataclass(frozen=True, eq=False)
class MultiCategory:
    """All the values in a cell, each with weight 1. If `ordered`, its words, with repeats."""

    name: str
    ordered: bool = False
    ids: Ids = field(default_factory=Ids)

    @property
    def width(self) -> int:
        return len(self.ids) + 1

    def _split_cell(self, cell: str) -> list[str]:
        if self.ordered:
            return cell.split()
        return [part for part in dict.fromkeys(map(str.strip, cell.split(";"))) if part]

    def extend_values(self, inputs: FieldInputs) -> "MultiCategory":
        lists = map(self._split_cell, inputs.list_target_values(self.name))
        return replace(self, ids=self.ids.union(part for parts in lists for part in parts))

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        column = as_labels(inputs.get_column(self.name))
        lists = [[""], *(self._split_cell(cell) or [""] for cell in column.ids)]
        offsets = ragged.compute_offsets(np.array(list(map(len, lists))))
        columns = self.ids.find(part for parts in lists for part in parts) + 1
        return FieldEntries(*ragged.take_lists(offsets, columns, column.codes + 1))


@storable("Skills", 1, "width")
@dataclass(frozen=True, eq=False)
class Skills:
    """The question's skills in the graph."""

    width: int = 0

    def extend_values(self, inputs: FieldInputs) -> "Skills":
        return Skills(len(inputs.catalog.skills) + 1)

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        return FieldEntries(*inputs.items.gather_skills(inputs.log.question))


@storable("Number", 2, "name mean scale width clip")
@dataclass(frozen=True, eq=False)
class Number:
    """A numeric value, standardized after arcsinh. Column 0 marks a missing value."""

    name: str
    mean: float | None = None
    scale: float = 1.0
    width: int = 2
    clip: float = 6.0  # in standard deviations

    def extend_values(self, inputs: FieldInputs) -> "Number":
        values = pd.Series(np.arcsinh(inputs.parse_numbers(self.name)))
        values = values[inputs.log.is_target].dropna()
        if self.mean is not None or values.empty:
            return self
        return replace(self, mean=float(values.mean()), scale=float(values.std(ddof=0)) or 1.0)

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        values = (np.arcsinh(inputs.parse_numbers(self.name)) - (self.mean or 0)) / self.scale
        is_present = ~np.isnan(values)
        values = np.where(is_present, values.clip(-self.clip, self.clip), 1)
        return FieldEntries(None, is_present.astype(np.int32), values)


@storable("Bins", 2, "name edges count")
@dataclass(frozen=True, eq=False)
class Bins:
    """The quantile bin of a numeric value, out of `count`. Column 0 marks a missing value."""

    name: str
    edges: np.ndarray | None = None
    count: int = 12

    @property
    def width(self) -> int:
        return self.count + 1

    def extend_values(self, inputs: FieldInputs) -> "Bins":
        values = inputs.parse_numbers(self.name)[inputs.log.is_target]
        if self.edges is not None or np.isnan(values).all():
            return self
        edges = np.nanquantile(values, np.arange(1, self.count) / self.count)
        return replace(self, edges=np.unique(edges))

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        values = inputs.parse_numbers(self.name)
        bins = 1 + np.searchsorted([] if self.edges is None else self.edges, values)
        return FieldEntries(None, np.where(np.isnan(values), 0, bins))


@storable("Cross", 1, "parts keys numbers", numbers="column_indices")
@dataclass(frozen=True, eq=False)
class Cross:
    """A combination of several fields' values. Column 0 stands for an unseen one."""

    parts: list[Category | Bins]
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # sorted
    column_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def width(self) -> int:
        return len(self.keys) + 1

    def _compute_keys(self, inputs: FieldInputs) -> np.ndarray:
        keys = np.zeros(len(inputs.log.question), np.int64)
        for part in self.parts:
            keys = keys * _KEY_MULTIPLIER + part.encode(inputs).columns
        return keys

    def extend_values(self, inputs: FieldInputs) -> "Cross":
        extended = replace(self, parts=[part.extend_values(inputs) for part in self.parts])
        old_keys = self.keys[np.argsort(self.column_indices)]
        keys = pd.unique(np.append(old_keys, extended._compute_keys(inputs)[inputs.log.is_target]))
        return replace(extended, keys=np.sort(keys), column_indices=np.argsort(keys) + 1)

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        keys = self._compute_keys(inputs)
        index = np.searchsorted(self.keys[:-1], keys)
        return FieldEntries(None, np.where(self.keys[index] == keys, self.column_indices[index], 0))


@storable("Count", 1, "outcome of name", of="base_field")
@dataclass(frozen=True, eq=False)
class Count:
    """log(1 + the student's previous wins, fails or attempts), for each of a field's values."""

    outcome: str
    base_field: "Field"
    name: str

    @property
    def width(self) -> int:
        return self.base_field.width

    def extend_values(self, inputs: FieldInputs) -> "Count":
        return replace(self, base_field=self.base_field.extend_values(inputs))

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        entries = self.base_field.encode(inputs)
        counts = inputs.compute_log_counts(self.outcome, entries.as_keys(), self.name)
        return replace(entries, values=counts)


@storable("SharedCount", 1, "outcome of name", of="base_field")
@dataclass(frozen=True, eq=False)
class SharedCount:
    """A `Count` with one weight for all of a field's values. Without a field, of all answers."""

    outcome: str
    base_field: "Field | None"
    name: str
    width = 1

    def extend_values(self, inputs: FieldInputs) -> "SharedCount":
        if self.base_field is None or isinstance(self.base_field, Category):
            return self
        return replace(self, base_field=self.base_field.extend_values(inputs))

    def _compute_keys(self, inputs: FieldInputs) -> Keys:
        if self.base_field is None:
            return Keys.from_single_key(np.zeros_like(inputs.log.question))
        if not isinstance(self.base_field, Category):
            return self.base_field.encode(inputs).as_keys()
        # The weight applies to unseen values too, so they are distinguished by a hash.
        column = as_labels(inputs.get_column(self.base_field.name))
        return Keys.from_single_key(np.append(column.ids.hashes.view(np.int64), 0)[column.codes])

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        keys = self._compute_keys(inputs)
        counts = inputs.compute_log_counts(self.outcome, keys, self.name)
        values = np.bincount(ragged.compute_list_indices(keys.offsets), counts)
        return FieldEntries(None, np.zeros(len(values), np.int32), values)


@storable(
    "WindowCounts", 1, "outcome of name windows timed", of="base_field", timed="has_timestamps"
)
@dataclass(frozen=True, eq=False)
class WindowCounts:
    """A `Count` within each window of time. They are 0 until a fit has had timestamps."""

    outcome: str
    base_field: "Field"
    name: str
    windows: TimeWindows = field(default_factory=TimeWindows)
    has_timestamps: bool = False

    @property
    def width(self) -> int:
        return self.base_field.width * len(self.windows.seconds)

    def extend_values(self, inputs: FieldInputs) -> "WindowCounts":
        times = inputs.log.times
        has_timestamps = self.has_timestamps or (times is not None and not np.isnan(times).all())
        if not has_timestamps:
            log_info(f"{inputs.log.name} has no timestamps, so {self.name} is left out")
        base_field = self.base_field.extend_values(inputs)
        return replace(self, base_field=base_field, has_timestamps=has_timestamps)

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        if not self.has_timestamps:
            return FieldEntries(None, np.zeros(len(inputs.log.question), np.int32), 0.0)
        keys = self.base_field.encode(inputs).as_keys()
        recent = (inputs.state or {}).get(self.name)
        values = inputs.get_outcome_mask(self.outcome)
        sums, recent = self.windows.compute_sums(inputs.log, keys, values, recent)
        inputs.new_state[self.name] = recent
        window_count = len(self.windows.seconds)
        columns = keys.keys[:, None] * window_count + np.arange(window_count)
        return FieldEntries(keys.offsets * window_count, columns.ravel(), np.log1p(sums).ravel())


@storable("Embedding", 2, "by_question by_skill")
@dataclass(frozen=True, eq=False)
class Embedding:
    """The leading principal components of PEBG's embedding of the question, as a dense field."""

    by_question: np.ndarray
    by_skill: np.ndarray

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, catalog: Catalog) -> "Embedding":
        vectors = vectors - vectors.mean(axis=0)
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -_COMPONENTS:]
        vectors /= (vectors.std() + 1e-6) * _COMPONENTS**0.5
        return cls(vectors, catalog.average_by_skill(vectors, np.ones(len(vectors))))

    @property
    def width(self) -> int:
        return int(self.by_question.shape[1])

    def extend_values(self, inputs: FieldInputs) -> "Embedding":
        return self

    def encode(self, inputs: FieldInputs) -> FieldEntries:
        items = inputs.items
        # Questions and skills that `partial_fit` has added since are new to these tables.
        question_index = np.where(items.known < len(self.by_question), items.known, -1)
        skills = np.where(items.skills < len(self.by_skill), items.skills, 0)
        items = replace(items, known=question_index, skills=skills)
        values = items.lookup(self.by_question, self.by_skill)[inputs.log.question]
        offsets = np.arange(len(values) + 1) * self.width
        return FieldEntries(offsets, np.tile(np.arange(self.width), len(values)), values.ravel())


AnyCount = Count | SharedCount | WindowCounts
Field = Category | MultiCategory | Skills | Number | Bins | Cross | AnyCount | Embedding

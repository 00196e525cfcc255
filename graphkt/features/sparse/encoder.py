"""Encoding of a log as the sparse input matrix of a factorization machine."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from graphkt.arguments import format_suggestion
from graphkt.data import Catalog, IndexedQuestions, Labels
from graphkt.data.post_answer_columns import find_post_answer_columns
from graphkt.errors import DataError, SettingError
from graphkt.features.sparse import fields
from graphkt.features.sparse.fields import Field, FieldInputs
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils import ragged
from graphkt.utils.logging import log_info

EmbeddingFunction = Callable[[Log], np.ndarray]  # returns the vectors of the field `pebg`
FeatureSpec = Sequence[str] | str | None
_OUTCOMES = ("wins", "fails", "attempts")
_COUNT_VARIANTS = ("shared", "total", "windows")
# The student is excluded: a student's weight absorbs the effect of wins and fails, which then does
# not generalize to new students.
TRACING_FIELDS = ("question", "skills", "wins", "fails")
_BLOCK_ROWS = 250_000
_FIELD_TYPES: dict[str, Callable[[str], Field]] = {
    "category": fields.Category,
    "each": fields.MultiCategory,
    "number": fields.Number,
    "bins": fields.Bins,
    "words": lambda column: fields.MultiCategory(column, ordered=True),
}


@storable("FeatureEncoder", 2, "names fields hindsight", hindsight="post_answer_columns")
@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Encodes named fields into consecutive columns. A name is one of:

    - `column`: a category; several if its cells hold `;`; numeric if it holds fractions
    - `category(column)`, `each(column)`, `number(column)`, `bins(column)`: an explicit type
    - `a*b`: a cross of categories or bins
    - `skills`: the question's skills
    - `wins`, `fails`, `attempts`: previous counts by skill; `wins(column)` by a column's value
    - `shared(wins(question))`: such a count, with one weight for all values
    - `total(wins)`: the count over all the student's answers
    - `windows(wins)`: such a count within the last hour, day, 7 days and 30 days
    - `words(column)`: the words of a text, in order
    - `pebg`: PEBG's embedding of the question
    """

    names: list[str]
    fields: list[Field]
    post_answer_columns: list[str]  # the columns that are known only after the answer

    @classmethod
    def fit(
        cls, features: FeatureSpec, log: Log, embed: EmbeddingFunction | None = None
    ) -> "FeatureEncoder":
        """Fit on `log`. `features=None` selects its default fields, without post-answer columns."""
        if features is None:
            type_fields = ["question_type"] if "question_type" in log.catalog.attributes else []
            features = log.default_features or [*TRACING_FIELDS, *type_fields]
        if isinstance(features, str):
            features = features.split(",")
        names = [name.strip() for name in features]
        if not names:
            raise SettingError(f"features must name at least one field, got {features!r}")
        inputs = FieldInputs(log, log.catalog.items, log.catalog)
        parsed = [_parse_field(name, inputs, embed) for name in names]
        columns = [name for field in parsed for name in _list_field_columns(field)]
        if post_answer_columns := find_post_answer_columns(columns, log):
            listed = ", ".join(post_answer_columns)
            log_info(f"known only after the answer, so not in a live prediction: {listed}")
        return cls(names, parsed, post_answer_columns).extend_values(log)

    def list_columns(self, catalog: Catalog) -> list[str]:
        """Return the columns and the attributes of the fitted `catalog` that the fields read."""
        names = [name for field in self.fields for name in _list_field_columns(field)]
        if any(isinstance(field, fields.WindowCounts) for field in self.fields):
            names.append("timestamp")
        if any(isinstance(field, fields.Embedding) for field in self.fields):
            names += ["response_time", *catalog.encoder.parts]
        return names

    def extend_values(self, log: Log) -> "FeatureEncoder":
        """Return a copy whose fields also cover the values in the target rows of `log`."""
        inputs = FieldInputs(log, log.catalog.items, log.catalog)
        return replace(self, fields=[field.extend_values(inputs) for field in self.fields])

    @cached_property
    def bounds(self) -> np.ndarray:
        """The first column of each field, followed by the total width."""
        return ragged.compute_offsets(np.array([field.width for field in self.fields]))

    @property
    def width(self) -> int:
        return int(self.bounds[-1])

    def map_columns(self, extended: "FeatureEncoder") -> np.ndarray:
        """Return the index of each column in `extended`, a result of `extend_values`."""
        starts = extended.bounds[:-1]
        return ragged.concatenate_ranges(starts, starts + np.diff(self.bounds))[1]

    def build_matrix(self, log: Log) -> sparse.csr_array:
        """Encode the target rows of `log`, which must use the fitted catalog."""
        catalog = log.catalog
        blocks = log.iter_blocks(_BLOCK_ROWS)
        matrices = [self.encode(block, catalog.items, catalog)[0] for block in blocks]
        matrix = sparse.vstack(matrices, format="csr")
        return matrix[log.is_target] if log.history.any() else matrix

    def encode(
        self, log: Log, items: IndexedQuestions, catalog: Catalog, state: State | None = None
    ) -> tuple[sparse.csr_array, State]:
        """Return a matrix row for each row of `log`, in field order, and the next state."""
        inputs = FieldInputs(log, items, catalog, state)
        field_entries = [field.encode(inputs) for field in self.fields]
        lengths = np.zeros(len(log.question), np.int64)
        for entries in field_entries:
            lengths += entries.count_per_row()
        offsets = ragged.compute_offsets(lengths)
        columns = np.empty(offsets[-1], np.int32)
        values = np.empty(offsets[-1], np.float32)
        starts = offsets[:-1]
        for entries, first_column in zip(field_entries, self.bounds, strict=False):
            stops = starts + entries.count_per_row()
            is_single = entries.offsets is None
            indices = starts if is_single else ragged.concatenate_ranges(starts, stops)[1]
            columns[indices] = first_column + entries.columns
            values[indices] = entries.values
            starts = stops
        shape = (len(lengths), self.width)
        matrix = sparse.csr_array((values, columns, offsets.astype(np.int32)), shape)
        return matrix, inputs.new_state


def _list_field_columns(field: Field) -> list[str]:
    """Return the names of the log columns that `field` reads."""
    if isinstance(field, fields.Cross):
        return [part.name for part in field.parts]
    if isinstance(field, fields.AnyCount):
        return [] if field.base_field is None else _list_field_columns(field.base_field)
    return [] if isinstance(field, fields.Skills | fields.Embedding) else [field.name]


def _parse_field(name: str, inputs: FieldInputs, embed: EmbeddingFunction | None) -> Field:
    if name in _OUTCOMES:  # before a column of that name, which would replace a preset's count
        return fields.Count(outcome=name, base_field=fields.Skills(), name=name)
    if name in inputs.log.columns or name in inputs.log.catalog.attributes:
        return _build_column_field(name, inputs)
    if "*" in name:
        parts = [_parse_field(part.strip(), inputs, embed) for part in name.split("*")]
        return fields.Cross([_convert_to_cross_part(part, name) for part in parts])
    if name == "skills":
        return fields.Skills()
    if name == "pebg" and embed is not None:
        return fields.Embedding.from_vectors(embed(inputs.log), inputs.catalog)
    call = re.fullmatch(r"(\w+)\((.+)\)", name)
    if call is None:
        return _build_column_field(name, inputs)
    field_type, column = call[1], call[2].strip()
    if field_type in _OUTCOMES:
        counted = _parse_field(column, inputs, embed)
        if isinstance(counted, fields.Number):
            counted = fields.Category(column)
        return fields.Count(outcome=field_type, base_field=counted, name=name)
    if field_type in _COUNT_VARIANTS:
        return _build_count_variant(field_type, _parse_field(column, inputs, embed), name)
    if field_type not in _FIELD_TYPES:
        hint = format_suggestion(field_type, [*_FIELD_TYPES, *_OUTCOMES, *_COUNT_VARIANTS])
        raise SettingError(f"feature {name!r}: {field_type!r} is not one of the field types{hint}")
    return _build_column_field(column, inputs, field_type)


def _build_count_variant(field_type: str, count: Field, name: str) -> Field:
    """Wrap `count` in the variant `field_type`: "shared", "total" or "windows"."""
    if not isinstance(count, fields.Count):
        raise SettingError(
            f"feature {name!r}: {field_type} takes wins, fails or attempts, "
            f"as in {field_type}(wins)"
        )
    if field_type == "windows":
        return fields.WindowCounts(count.outcome, count.base_field, name)
    if field_type == "shared":
        return fields.SharedCount(count.outcome, count.base_field, name)
    if count.name != count.outcome:
        raise SettingError(
            f"feature {name!r}: total counts all answers; write shared({count.name})"
        )
    return fields.SharedCount(count.outcome, None, name)


def _convert_to_cross_part(field: Field, cross: str) -> fields.Category | fields.Bins:
    """Convert `field` to a part of the cross with the name `cross`."""
    if isinstance(field, fields.Number | fields.Bins):
        return fields.Bins(field.name)
    if isinstance(field, fields.MultiCategory | fields.Category):
        return fields.Category(field.name)
    raise SettingError(f"feature {cross!r}: only categories and bins can be crossed")


def _build_column_field(column: str, inputs: FieldInputs, field_type: str | None = None) -> Field:
    if column == "correct":
        raise SettingError("the column 'correct' is the label, so it cannot be a feature")
    return _FIELD_TYPES[field_type or _infer_field_type(column, inputs)](column)


def _infer_field_type(name: str, inputs: FieldInputs) -> str:
    column = inputs.get_column(name)
    if not isinstance(column, Labels):
        return "number"
    if name in ("student", "question"):
        return "category"
    if any(";" in cell.strip(";") for cell in column.ids):
        return "each"
    try:
        return "number" if np.nansum(inputs.parse_numbers(name) % 1) else "category"
    except DataError:
        return "category"

"""Encoding of questions' numeric, categorical and vector attributes as one feature matrix."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from graphkt.arguments import find_closest_name
from graphkt.data.ids import MISSING_STRINGS, Column, Ids, Labels, as_labels, is_present, is_vectors
from graphkt.errors import DataError
from graphkt.storage import storable

TYPE_ATTRIBUTE = "question_type"
VECTOR_WIDTH = 64  # wider vectors are projected to this width
_MAX_CATEGORIES = 64  # per attribute; rarer values count as unknown
_MAX_UNIQUE_FRACTION = 0.5  # an attribute with more unique values is an id
_MAX_CATEGORY_LENGTH = 60  # in characters; longer cells are free text
_MAX_DEVIATIONS = 3.0
_NORMAL_QUARTILE_RANGE = 1.349
_SAMPLE_QUESTIONS = 20_000  # sufficient to estimate the principal axes
_BLOCK_QUESTIONS = 16_384
_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$")


class _HasAttributes(Protocol):
    """The members of `Catalog` that this module reads."""

    @property
    def questions(self) -> Ids: ...

    @property
    def attributes(self) -> Mapping[str, Column]: ...


def convert_attribute(name: str, column: Column) -> Column | None:
    """Return `column` as numbers, vectors or categories. None for free text, ids or no values."""
    has_value = is_present(column)
    if not has_value.any():
        return None
    if name == TYPE_ATTRIBUTE:
        return as_labels(column)
    if is_vectors(column):
        return column
    if not _ID_NAME.search(name) and _is_numeric(column):
        return _to_floats(column)
    labels = as_labels(column)
    unique_count = np.sum(np.bincount(labels.codes[has_value]) == 1)
    is_id = unique_count > _MAX_UNIQUE_FRACTION * has_value.sum()
    is_text = name == "text" or np.mean([*map(len, labels.ids)]) > _MAX_CATEGORY_LENGTH
    return None if is_id or is_text else labels


def _parse_floats(cells: list[str]) -> np.ndarray:
    return np.asarray(pd.to_numeric(np.array(cells, object), errors="coerce"), np.float64)


def _has_text(column: Column) -> bool:
    """Return whether `column` has a value that is neither a number nor a missing-value marker."""
    ids = column.ids if isinstance(column, Labels) else ()
    cells = [cell for cell in ids if cell.lower() not in MISSING_STRINGS]
    return bool(np.isnan(_parse_floats(cells)).any())


def _is_numeric(column: Column) -> bool:
    if not isinstance(column, Labels):
        return True
    return any(cell.lower() not in MISSING_STRINGS for cell in column.ids) and not _has_text(column)


def _to_floats(column: Column) -> np.ndarray:
    """Return `column` as floats, with NaN for each value that is not a finite number."""
    if isinstance(column, Labels):
        used_labels = column.drop_unused_ids()
        column = np.append(_parse_floats(used_labels.ids.names), np.nan)[used_labels.codes]
    return np.where(np.isfinite(column), column, np.nan)


@storable("Scaling", 1, "centre scale clip")
@dataclass(frozen=True)
class Scaling:
    """Encodes a number as its clipped distance from the median, in robust standard deviations."""

    centre: float
    scale: float
    clip: float
    width = 1

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaling | None":
        """Return the scaling of `values`, or None if they are all missing or equal."""
        values = values[~np.isnan(values)]
        if not len(values) or values.min() == values.max():
            return None
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
        # If the interquartile range is 0, the scale is the other values' median distance.
        distance = np.median(np.abs(values - median)[values != median])
        scale = (high - low) / _NORMAL_QUARTILE_RANGE or distance
        return cls(float(median), float(scale), _MAX_DEVIATIONS)

    def transform(self, column: Column) -> np.ndarray:
        deviations = (_to_floats(column) - self.centre) / self.scale
        return np.nan_to_num(deviations.clip(-self.clip, self.clip))[:, None]


@storable("OneHot", 1, "values")
@dataclass(frozen=True, eq=False)
class OneHot:
    values: Ids

    @classmethod
    def fit(cls, labels: Labels) -> "OneHot | None":
        """Return an encoder of the most frequent `labels`, ignoring unique and constant ones."""
        counts = np.bincount(labels.codes[labels.codes >= 0])
        candidates = np.flatnonzero((counts > 1) & (counts < len(labels)))
        top_codes = candidates[np.argsort(-counts[candidates], kind="stable")[:_MAX_CATEGORIES]]
        return cls(Ids(labels.ids[np.sort(top_codes)])) if len(top_codes) else None

    @property
    def width(self) -> int:
        return len(self.values)

    def transform(self, column: Column) -> np.ndarray:
        codes = as_labels(column).drop_unused_ids().reindex_codes(self.values)
        return codes[:, None] == np.arange(self.width)


@storable("Projection", 1, "centre axes")
@dataclass(frozen=True, eq=False)
class Projection:
    """Centers vectors and scales them to a mean variance of 1. Reduces wide ones by PCA."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, width: int = VECTOR_WIDTH) -> "Projection":
        rows = np.flatnonzero(is_present(vectors))
        sample = vectors[rows[:: len(rows) // _SAMPLE_QUESTIONS + 1]].astype(np.float64)
        center = sample.mean(axis=0)
        sample -= center
        if len(center) > width:
            _, eigenvectors = np.linalg.eigh(sample.T @ sample)
            axes = eigenvectors[:, ::-1][:, : min(width, max(len(sample) - 1, 1))]
        else:
            axes = np.eye(len(center))
        deviation = (sample @ axes).std() or 1.0
        return cls(center.astype(np.float32), np.ascontiguousarray(axes / deviation, np.float32))

    @property
    def width(self) -> int:
        return int(self.axes.shape[1])

    def transform(self, column: Column) -> np.ndarray:
        return np.nan_to_num((np.asarray(column) - self.centre) @ self.axes)


class _ColumnEncoder(Protocol):
    """Encodes one attribute as `width` columns."""

    @property
    def width(self) -> int: ...

    def transform(self, column: Column) -> np.ndarray: ...


@storable("AttributeEncoder", 1, "parts")
@dataclass(frozen=True, eq=False)
class AttributeEncoder:
    """Concatenates the one-hot `question_type`, numeric, categorical and vector attributes.

    Once fitted, it returns the same columns for any catalog, with 0 for missing or unknown values.
    Without any attribute, it returns a column of ones.
    """

    parts: dict[str, _ColumnEncoder]

    @classmethod
    def fit(cls, catalog: _HasAttributes) -> "AttributeEncoder":
        types: dict[str, _ColumnEncoder | None] = {}
        numbers: dict[str, _ColumnEncoder | None] = {}
        categories: dict[str, _ColumnEncoder | None] = {}
        vectors: dict[str, _ColumnEncoder | None] = {}
        for name, cells in catalog.attributes.items():
            column = convert_attribute(name, cells)
            if isinstance(column, Labels) and name == TYPE_ATTRIBUTE:
                types[name] = OneHot(column.ids)
            elif isinstance(column, Labels):
                categories[name] = OneHot.fit(column)
            elif column is not None and is_vectors(column):
                vectors[name] = Projection.fit(column)
            elif column is not None:
                numbers[name] = Scaling.fit(column)
        parts = types | numbers | categories | vectors
        return cls({name: part for name, part in parts.items() if part is not None})

    @cached_property
    def spans(self) -> dict[str, slice]:
        """The slice of output columns of each attribute."""
        stops = np.cumsum([part.width for part in self.parts.values()]).tolist()
        parts = zip(self.parts.items(), stops, strict=True)
        return {name: slice(stop - part.width, stop) for (name, part), stop in parts}

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts.values()) or 1

    def validate_attributes(self, catalog: _HasAttributes) -> None:
        """Raise `DataError` if `catalog` has a misspelled attribute, or text in a numeric one.

        Either would silently be encoded as missing.
        """
        missing_names = [name for name in self.parts if name not in catalog.attributes]
        for name, column in catalog.attributes.items():
            expected_names = [] if name in self.parts else missing_names
            if closest := find_closest_name(name, expected_names, min_similarity=0.8):
                raise DataError(f"the fit had no attribute {name!r}; did you mean {closest!r}?")
            is_number = isinstance(self.parts.get(name), Scaling) and not is_vectors(column)
            if is_number and _has_text(column):
                raise DataError(
                    f"the attribute {name!r} held numbers in the fit, and now holds text"
                )

    def select_attributes(self, names: list[str]) -> "AttributeEncoder":
        return AttributeEncoder({name: self.parts[name] for name in names})

    def transform(self, catalog: _HasAttributes, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the `[len(rows), width]` features of the questions `rows`, by default of all."""
        rows = np.arange(len(catalog.questions)) if rows is None else rows
        matrix = np.full((len(rows), self.width), 0 if self.parts else 1, np.float32)
        for name, part in self.parts.items():
            if (column := catalog.attributes.get(name)) is None:
                continue
            for start in range(0, len(rows), _BLOCK_QUESTIONS):
                block = slice(start, start + _BLOCK_QUESTIONS)
                cells = column[rows[block]]
                if is_present(cells).any():
                    _validate_shape(name, cells, part)
                    matrix[block, self.spans[name]] = part.transform(cells)
        return matrix


def _validate_shape(name: str, column: Column, part: _ColumnEncoder) -> None:
    expected = f"vectors of {len(part.centre)}" if isinstance(part, Projection) else "single values"
    actual = f"vectors of {column.shape[1]}" if is_vectors(column) else "single values"
    if actual != expected:
        raise DataError(
            f"the attribute {name!r} held {expected} in the fit, and now holds {actual}"
        )

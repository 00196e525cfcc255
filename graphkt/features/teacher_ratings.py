"""Teacher ratings of difficulty, which give a prior for unanswered questions."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from graphkt.data import Catalog
from graphkt.data.attributes import AttributeEncoder, Scaling
from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import Column, as_labels, is_vectors
from graphkt.storage import storable
from graphkt.utils.logging import format_count, log_info

# A range may follow, as in "Difficulty (1-5)". A "difficulty index" is the fraction of correct
# answers, so it must not match.
_ATTRIBUTE_PATTERN = re.compile(r"(teachers?)?(difficulty|hardness)(level|rating)?(\d+(to)?\d*)?")
_LEVELS = {
    **dict.fromkeys(["veryeasy", "trivial"], -2),
    **dict.fromkeys(["easy", "e", "low", "basic", "beginner"], -1),
    **dict.fromkeys(["medium", "m", "moderate", "average", "normal", "intermediate"], 0),
    **dict.fromkeys(["hard", "h", "difficult", "high", "advanced", "challenging"], 1),
    **dict.fromkeys(["veryhard", "verydifficult", "expert"], 2),
}
LOGITS_PER_LEVEL = 0.4
EFFECT_VARIANCE = 0.1  # around `LOGITS_PER_LEVEL`, so that answers can outweigh a rating


@storable("Rating", 1, "levels scaling")
@dataclass(frozen=True, eq=False)
class Rating:
    """Encodes words as `levels`, and numbers in standard deviations. Higher is harder."""

    levels: dict[str, int]
    scaling: Scaling | None
    width = 1

    def transform(self, column: Column) -> np.ndarray:
        cells = as_labels(column)
        words = map(normalize_column_name, cells.ids)
        levels = np.array([self.levels.get(word, 0) for word in words], float)
        if self.scaling is not None:
            levels += self.scaling.transform(_parse_numbers(cells.ids.names))[:, 0]
        return np.append(levels, 0)[cells.codes, None]


def build_rating_encoder(catalog: Catalog) -> AttributeEncoder | None:
    """Return an encoder of the difficulty rating in `catalog`, or None if there is none."""
    for name, column in catalog.attributes.items():
        if _ATTRIBUTE_PATTERN.fullmatch(normalize_column_name(name)) and not is_vectors(column):
            cells = as_labels(column)
            numbers = np.append(_parse_numbers(cells.ids.names), np.nan)[cells.codes]
            return AttributeEncoder({name: Rating(_LEVELS, Scaling.fit(numbers))})
    return None


def log_unknown_ratings(catalog: Catalog) -> None:
    """Log the ratings in `catalog` that are neither numbers nor known levels."""
    encoder = build_rating_encoder(catalog)
    for name in encoder.parts if encoder else ():
        cells = as_labels(catalog.attributes[name]).drop_unused_ids().ids.names
        words = np.array(cells)[np.isnan(_parse_numbers(cells))].tolist()
        if unknown := [word for word in words if normalize_column_name(word) not in _LEVELS]:
            log_info(
                f"{name}: {format_count(len(unknown), 'value')} will count as medium, such as "
                f"{unknown[0]!r}; use numbers, or easy, medium and hard"
            )


def _parse_numbers(cells: list[str]) -> np.ndarray:
    """Parse `cells` as numbers, with NaN for any that is not a finite number."""
    normalized = [cell.removesuffix("%").replace(",", ".") for cell in cells]
    numbers = np.asarray(pd.to_numeric(np.array(normalized, object), errors="coerce"), float)
    return np.where(np.isfinite(numbers), numbers, np.nan)

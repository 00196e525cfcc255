"""Each student's status in each skill, sorted and truncated to fit on a page."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphkt.utils import ragged

MIN_ANSWERS_FOR_HELP = 3  # with fewer, the status is JUST_BEGUN, unless the skill has no more
MAX_ENTRIES = 2_000  # for students, and likewise for skills
MAX_ROWS = 6_000  # in the tables of all students together, and likewise of all skills
MAX_MENTIONS = 120_000  # skills named below the tables of all students together
MAX_ROWS_PER_ENTRY = 200  # rows, and likewise mentions
GRID_STUDENTS = 40
GRID_SKILLS = 100
_PRIORITY_ENTRY_COUNT = 10
_PRIORITY_ROW_COUNT = 3


class Status(IntEnum):
    """The statuses of `Model.skills`, with "learning" split in three. The most urgent is first."""

    NEEDS_HELP = 0
    DUE_FOR_REVIEW = 1
    LEARNING = 2
    JUST_BEGUN = 3
    MASTERED = 4
    NOT_PRACTISED = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")

    @cached_property
    def css_class(self) -> str:
        return self.name.lower().replace("_", "-")


class Link(NamedTuple):
    name: str
    anchor: str  # empty if it has no entry


class MasteryRow(NamedTuple):
    """One student in one skill. `link` is to whichever of the two the entry is not about."""

    link: Link
    status: Status
    mastery: float
    low: float
    high: float
    answers: int
    right: int
    last_practised: str


@dataclass(frozen=True)
class ReportEntry:
    """A student and their skills, or a skill and its students."""

    link: Link
    counts: dict[Status, int]
    rows: list[MasteryRow]
    mentions: dict[Status, list[tuple[str, float]]]  # beyond the rows: a name and its mastery

    @property
    def practised_count(self) -> int:
        return sum(self.counts.values()) - self.counts[Status.NOT_PRACTISED]

    @property
    def omitted_count(self) -> int:
        return sum(self.counts.values()) - len(self.rows) - sum(map(len, self.mentions.values()))


class EntityIndex:
    """The students or the skills, by index. `entity_type` is also their column in `pairs`."""

    def __init__(
        self, entity_type: str, names: list[str], pairs: pd.DataFrame, other_count: int
    ) -> None:
        self.entity_type = entity_type
        self.names = names
        indices = pairs[entity_type].to_numpy()
        cells = indices * len(Status) + pairs["status"].to_numpy()
        self.counts = np.bincount(cells, None, len(names) * len(Status)).reshape(-1, len(Status))
        practised = self.counts.sum(axis=1)
        self.counts[:, Status.NOT_PRACTISED] = other_count - practised
        mean = np.bincount(indices, pairs["mastery"], len(names)) / np.maximum(practised, 1)
        self.priority_order = np.lexsort((mean, practised == 0, -self.counts[:, Status.NEEDS_HELP]))
        self.needs_help_count = self.count_with(Status.NEEDS_HELP)
        self.listed = self.sort_top_by_name(MAX_ENTRIES)
        self._anchors = {index: f"{entity_type}-{index}" for index in self.listed}

    def __len__(self) -> int:
        return len(self.names)

    def count_with(self, status: Status) -> int:
        return int(np.count_nonzero(self.counts[:, status]))

    def sort_top_by_name(self, count: int) -> list[int]:
        """Return the first `count` indices of `priority_order`, sorted by name."""
        indices = self.priority_order[:count].tolist()
        return sorted(indices, key=lambda index: _get_natural_sort_key(self.names[index]))

    def get_link(self, index: int) -> Link:
        return Link(self.names[index], self._anchors.get(index, ""))


class Overview:
    """The templates' view of a `table` from `Model.skills(practised_only=True)`."""

    def __init__(
        self,
        table: pd.DataFrame,
        students: pd.Index,
        skills: pd.Index,
        skill_names: Mapping[str, str],
        help_below: float,
    ) -> None:
        self._pairs = _encode_table(table, students, skills, help_below)
        self.has_dates = bool(self._pairs["last_practised"].notna().any())
        labels = [skill_names.get(skill, skill) for skill in skills]
        self.students = EntityIndex("student", list(students), self._pairs, len(skills))
        self.skills = EntityIndex("skill", labels, self._pairs, len(students))

    def list_priority_entries(self, entities: EntityIndex) -> list[ReportEntry]:
        """Return the entries that most need help, each with its most urgent rows."""
        entry_count = min(entities.needs_help_count, _PRIORITY_ENTRY_COUNT)
        indices = entities.priority_order[:entry_count].tolist()
        needs = self._pairs[self._pairs["status"] == Status.NEEDS_HELP]
        return list(self._iter_entries(entities, indices, needs, max_rows=_PRIORITY_ROW_COUNT))

    def iter_entries(self, entities: EntityIndex) -> Iterator[ReportEntry]:
        """Return the listed entries. Skills get few mentions, since they repeat the students'."""
        entry_count = len(entities.listed)
        max_rows = min(MAX_ROWS // entry_count, MAX_ROWS_PER_ENTRY)
        max_mentions = max_rows
        if entities is self.students:
            max_mentions = min(MAX_MENTIONS // entry_count, MAX_ROWS_PER_ENTRY)
        return self._iter_entries(entities, entities.listed, self._pairs, max_rows, max_mentions)

    def build_grid(self) -> tuple[list[Link], list[tuple[Link, list[MasteryRow | None]]]]:
        """Return the grid's students, and each grid skill's rows: None where not practised."""
        students = [*map(self.students.get_link, self.students.sort_top_by_name(GRID_STUDENTS))]
        shown = self._pairs["student"].isin(self.students.priority_order[:GRID_STUDENTS])
        skills = self.skills.priority_order[:GRID_SKILLS].tolist()
        lines = []
        for entry in self._iter_entries(self.skills, skills, self._pairs[shown], GRID_STUDENTS):
            by_student = {row.link: row for row in entry.rows}
            lines.append((entry.link, [by_student.get(student) for student in students]))
        return students, lines

    def _iter_entries(
        self,
        entities: EntityIndex,
        indices: list[int],
        pairs: pd.DataFrame,
        max_rows: int,
        max_mentions: int = 0,
    ) -> Iterator[ReportEntry]:
        others = self.skills if entities is self.students else self.students
        pairs = pairs[pairs[entities.entity_type].isin(indices)]
        # Sort NEEDS_HELP by wrong answers: the lowest probabilities are alike for everyone.
        missed = (pairs["answers"] - pairs["right"]) * (pairs["status"] == Status.NEEDS_HELP)
        entity = pairs[entities.entity_type]
        pairs = pairs.iloc[np.lexsort((pairs["mastery"], -missed, pairs["status"], entity))]
        offsets = ragged.compute_offsets(np.bincount(entity, minlength=len(entities)))
        records = pairs.rename(columns={others.entity_type: "other"}).to_records(index=False)
        for index in indices:
            entry_records = records[offsets[index] : offsets[index + 1]]
            yield ReportEntry(
                link=entities.get_link(index),
                counts=dict(zip(Status, entities.counts[index].tolist(), strict=True)),
                rows=[_create_row(record, others) for record in entry_records[:max_rows]],
                mentions=_collect_mentions(entry_records, others, max_rows, max_mentions),
            )


def _encode_table(
    table: pd.DataFrame, students: pd.Index, skills: pd.Index, help_below: float
) -> pd.DataFrame:
    """Return `table` with integer ids and statuses. Times that are not dates become NaT."""
    codes, labels = pd.factorize(table["status"])
    status_by_label = {str(status): status for status in Status}
    status = np.array([status_by_label[label] for label in labels], np.int64)[codes]
    is_learning = status == Status.LEARNING
    answers, right = table["answers"].to_numpy(), table["right"].to_numpy()
    # Low mastery alone may only mean that the skill is hard, or the student is weak elsewhere.
    is_low = (table["mastery"].to_numpy() < help_below) & (right < help_below * answers)
    is_all_wrong = (right == 0) & (answers >= MIN_ANSWERS_FOR_HELP)
    is_early = answers < np.minimum(MIN_ANSWERS_FOR_HELP, table["questions"].to_numpy())
    status[is_learning & (is_low | is_all_wrong)] = Status.NEEDS_HELP
    status[is_learning & is_early] = Status.JUST_BEGUN
    pairs = table.reset_index(drop=True).assign(status=status)
    for level, ids in enumerate((students, skills)):
        indices = ids.get_indexer(table.index.levels[level])
        pairs[table.index.names[level]] = indices[table.index.codes[level]]
    if not pd.api.types.is_datetime64_any_dtype(pairs["last_practised"]):
        pairs["last_practised"] = pd.NaT
    return pairs


def _create_row(record: np.record, others: EntityIndex) -> MasteryRow:
    timestamp = record["last_practised"]
    date = "" if np.isnat(timestamp) else str(np.datetime_as_string(timestamp, "D"))
    numbers = {name: record[name] for name in ("mastery", "low", "high", "answers", "right")}
    link, status = others.get_link(record["other"]), Status(record["status"])
    return MasteryRow(link, status, last_practised=date, **numbers)


def _collect_mentions(
    records: np.ndarray, others: EntityIndex, start: int, capacity: int
) -> dict[Status, list[tuple[str, float]]]:
    """Group up to `capacity` names by status: `records[start:]`, then those without a record."""
    mentions: dict[Status, list[tuple[str, float]]] = {status: [] for status in Status}
    named = records[start : start + capacity]
    for other, status, mastery in named[["other", "status", "mastery"]].tolist():
        mentions[status].append((others.names[other], mastery))
    if capacity := capacity - len(named):
        candidates = np.arange(min(len(others), len(records) + capacity))
        unpractised = np.setdiff1d(candidates, records["other"])[:capacity]
        mentions[Status.NOT_PRACTISED] = [(others.names[other], np.nan) for other in unpractised]
    return mentions


def _get_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a key by which "s2" sorts before "s10"."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part) if position % 2 else 0, part) for position, part in enumerate(parts)]

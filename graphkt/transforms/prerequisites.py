"""Edges from each skill to those that build on it."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import ClassVar

import networkx as nx
import numpy as np
import pandas as pd
from torch_geometric.data import HeteroData

from graphkt.arguments import Count, Natural, Probability, checked, format_suggestion
from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import Id, Ids, as_ids
from graphkt.errors import DataError
from graphkt.graph.edge_types import PREREQUISITE_OF
from graphkt.log import Log
from graphkt.prerequisites.inference import (
    COLUMNS,
    DEFAULT_MIN_STABILITY,
    DEFAULT_RESAMPLES,
    infer_prerequisites,
)
from graphkt.reading.sources import Source, read_table
from graphkt.reading.values import cells
from graphkt.storage import storable
from graphkt.transforms.base import LogTransform, RepeatableTransform, add_edges, count_pairs
from graphkt.utils import ragged
from graphkt.utils.built_in import mark_built_in

# The accepted names of each column, as `normalize_column_name` spells them.
_HEADERS = {
    "prerequisite": {"prerequisite", "prerequisites", "prereq", "requires", "before", "source"},
    "skill": {"skill", "skillid", "skillname", "concept", "kc", "after", "target"},
}
Pairs = list[tuple[str, str]]


@storable("AddPrerequisites", 1, "pairs")
@mark_built_in
class AddPrerequisites(RepeatableTransform):
    """Add `("skill", "prerequisite_of", "skill")`, and its reverse as `"requires"`.

    Args:
        table: A DataFrame or a file with the columns `skill` and `prerequisite`, where a cell
            may list several, separated by ";". Or a dict from a skill to its prerequisites, or a
            list of `(prerequisite, skill)`. Skills are ids or names. A cycle raises `DataError`.
            The table of `infer_prerequisites` is accepted as it is.
    """

    adds_prerequisites: ClassVar = True

    @checked
    def __init__(self, table: Source | Mapping[Id, object] | Iterable[object]) -> None:
        self.pairs = list(dict.fromkeys(_parse_pairs(table)))
        order = nx.DiGraph(self.pairs)
        if not nx.is_directed_acyclic_graph(order):
            cycle = [skill for skill, _ in nx.find_cycle(order)]
            raise DataError(f"the prerequisites have a cycle: {' → '.join(cycle + cycle[:1])}")

    @classmethod
    def _from_stored(cls, pairs: Pairs) -> "AddPrerequisites":
        return cls(pairs)

    def forward(self, data: HeteroData) -> HeteroData:
        skills = data["skill"]
        index = {name: n for names in (skills.names, skills.ids) for n, name in enumerate(names)}
        for name in (name for pair in self.pairs for name in pair if name not in index):
            hint = format_suggestion(name, index)
            raise DataError(f"unknown skill in the prerequisites: {name!r}{hint}")
        ends = np.array([[index[name] for name in pair] for pair in self.pairs], np.int64)
        prerequisite, skill = ends.reshape(-1, 2).T
        add_edges(data, PREREQUISITE_OF, count_pairs(prerequisite, skill, (skills.num_nodes,) * 2))
        return data


@storable("AddInferredPrerequisites", 1, "ordered min_stability resamples seed")
@mark_built_in
class AddInferredPrerequisites(LogTransform):
    """Add the edges of `AddPrerequisites(infer_prerequisites(log))`, with the same arguments.

    Each fit infers them again from its own training answers, so no test answer reaches a model.
    """

    adds_prerequisites: ClassVar = True

    @checked
    def __init__(
        self,
        log: Log | None = None,
        *,
        ordered: bool | None = None,
        min_stability: Probability = DEFAULT_MIN_STABILITY,
        resamples: Count = DEFAULT_RESAMPLES,
        seed: Natural = 0,
    ) -> None:
        super().__init__(log)
        self.ordered = ordered
        self.min_stability = min_stability
        self.resamples = resamples
        self.seed = seed

    def forward(self, data: HeteroData) -> HeteroData:
        if not self.log.num_skills:
            raise DataError(
                f"AddInferredPrerequisites needs skills, and {self.log.name} has none. To make "
                "each question a skill, add a column skills that repeats the question's id."
            )
        table = infer_prerequisites(
            self.log,
            ordered=self.ordered,
            min_stability=self.min_stability,
            resamples=self.resamples,
            seed=self.seed,
        )
        skills = Ids(getattr(data["skill"], "ids", self.log.catalog.skills))
        ends = np.array([skills.find(table[name]) for name in ("prerequisite", "skill")])
        prerequisite, skill = ends[:, (ends >= 0).all(axis=0)]
        add_edges(data, PREREQUISITE_OF, count_pairs(prerequisite, skill, (len(skills),) * 2))
        return data


def _parse_pairs(table: Source | Mapping[Id, object] | Iterable[object]) -> Pairs:
    if isinstance(table, pd.DataFrame) and tuple(table.columns) == COLUMNS:
        # An inferred table may be empty, and each of its cells is one id, even with a ";".
        table = list(zip(table["prerequisite"], table["skill"], strict=True))
    if isinstance(table, str | PathLike | pd.DataFrame):
        return _read_pairs(table)
    if isinstance(table, Mapping):
        table = [(source, skill) for skill, sources in table.items() for source in as_ids(sources)]
    pairs = [as_ids(pair, "skill") for pair in table]
    for pair in pairs:
        if len(pair) != 2:
            raise DataError(f"table must hold pairs of (prerequisite, skill), got {list(pair)}")
    return [(prerequisite, skill) for prerequisite, skill in pairs]


def _read_pairs(source: Source) -> Pairs:
    headers = set().union(*_HEADERS.values())
    table = read_table(
        source, lambda row: len(headers.intersection(map(normalize_column_name, row))), None
    )
    column_by_role = {}
    for role, names in _HEADERS.items():
        matches = [name for name in table.columns if normalize_column_name(name) in names]
        if len(matches) != 1:
            raise DataError(
                f"{table.source} needs one column called skill and one called prerequisite; its "
                f"columns are {list(table.columns)}"
            )
        column_by_role[role] = matches[0]
    skills = cells.parse_required_ids(table, column_by_role["skill"])
    required = cells.parse_skill_lists(table.columns[column_by_role["prerequisite"]], ";")
    offsets, prerequisites = ragged.take_lists(
        required.offsets, required.labels.to_strings(), required.cells
    )
    rows = ragged.compute_list_indices(offsets)
    return list(zip(prerequisites, skills.to_strings()[rows], strict=True))

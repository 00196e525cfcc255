"""The scores that `evaluate` returns, with their provenance."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version

import pandas as pd

from graphkt.errors import SettingError
from graphkt.utils.logging import format_count
from graphkt.version import __version__

LEAK_LABELS = {"leaked": "leaked", "unverified": "unverified", "hindsight": "with hindsight"}
_MAX_PRINTED_GROUPS = 20


@dataclass(frozen=True)
class Result:
    """The scores of `count` predictions, with the settings and versions that produced them.

    `auc` is the main metric. It is None, with a reason in `notes`, if all labels are equal.
    `protocol` says which answers were scored, and what their predictions could see.
    `unseen` counts the students, questions and skills that had no training answers.

    `in_sample` is True if the model was fitted on some of the answers, and None if that cannot be
    ruled out for `unverified` of them. It is also True if `allow_seen` let another leak through,
    which `notes` describes. `inputs` names every column, question attribute and edit of the graph
    that the model read; for a `learn` or `trace` of your own, all that it could read. `hindsight`
    lists those that it reads for an answer though they are known only after that answer.
    """

    auc: float | None
    accuracy: float
    log_loss: float
    rmse: float
    calibration_error: float  # over ten bins of equal count
    count: int
    model: str
    data: str
    protocol: str
    inputs: list[str]
    in_sample: bool | None
    unverified: int
    hindsight: list[str]
    unseen: dict[str, int]
    parameters: dict[str, object]
    seed: int
    versions: dict[str, str]
    notes: list[str]
    breakdowns: dict[str, list[dict[str, object]]] = field(repr=False)
    group_by: str | None = None

    @property
    def by_frequency(self) -> pd.DataFrame:
        """Scores by how often the question was answered in training."""
        return pd.DataFrame(self.breakdowns["frequency"]).set_index("frequency")

    @property
    def by_position(self) -> pd.DataFrame:
        """Scores by the answer's position in its student's history."""
        return pd.DataFrame(self.breakdowns["position"]).set_index("position")

    @property
    def by_group(self) -> pd.DataFrame:
        """Scores by each value of `group_by`. The last row may be that of missing values.

        `count` and `students` give a group's size. `auc`, `accuracy`, `log_loss` and `rmse` each
        have a 95% interval, as in `auc_low` and `auc_high`, from a bootstrap over students. `notes`
        gives the reason for any NaN.
        """
        if self.group_by is None:
            raise SettingError('by_group needs a group_by, as in evaluate(..., group_by="skill")')
        table = pd.DataFrame(self.breakdowns["group"]).set_index("group").rename_axis(self.group_by)
        return table.astype(dict.fromkeys(table.loc[:, "auc":].columns, float))

    def to_dict(self) -> dict[str, object]:
        """Every field, as plain values."""
        return asdict(self)

    def to_json(self) -> str:
        """`to_dict` as JSON text."""
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        auc = "undefined" if self.auc is None else f"{self.auc:.4f}"
        lines = [
            f"{self.model} on {self.data}, {format_count(self.count, 'answer')} scored",
            f"  AUC                {auc}{format_leak_labels(self)}",
            f"  accuracy           {self.accuracy:.4f}",
            f"  log loss           {self.log_loss:.4f}",
            f"  RMSE               {self.rmse:.4f}",
            f"  calibration error  {self.calibration_error:.4f}",
            f"  protocol           {self.protocol}",
            f"  inputs             {', '.join(self.inputs)}",
        ]
        lines += [f"  note: {note}" for note in self.notes]
        if self.group_by is not None:
            lines += ["", _format_group_table(self.by_group)]
        return "\n".join(lines)


def _format_group_table(table: pd.DataFrame) -> str:
    """Return the main columns of `Result.by_group` as text, for the largest groups only."""
    is_printed = table["count"].rank(method="first", ascending=False) <= _MAX_PRINTED_GROUPS
    columns = [*table.loc[:, :"accuracy"].columns, "log_loss"]
    printed = table.loc[is_printed.to_numpy(), columns]
    printed.index = printed.index.astype(object).fillna("(missing)")
    text = printed.to_string(float_format="{:.4f}".format, na_rep="-")
    if is_printed.all():
        return text
    return f"{text}\nthe {len(printed)} largest of {len(table):,} groups"


def get_leak_flags(result: Result) -> dict[str, bool]:
    """Return, for each key of `LEAK_LABELS`, whether it applies to `result`."""
    flags = (result.in_sample, result.in_sample is None, result.hindsight)
    return dict(zip(LEAK_LABELS, map(bool, flags), strict=True))


def format_leak_flags(flags: Mapping[str, object], labels: Mapping[str, str] = LEAK_LABELS) -> str:
    """Return the `labels`, such as " (leaked)", of the `flags` that are set."""
    return "".join(f" ({label})" for name, label in labels.items() if flags[name])


def format_leak_labels(result: Result) -> str:
    """Return the labels that follow an AUC that may be too high, such as " (in-sample)"."""
    return format_leak_flags(get_leak_flags(result), LEAK_LABELS | {"leaked": "in-sample"})


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of graphkt, Python and the libraries that a score depends on."""
    libraries = ("torch", "torch-geometric", "numpy", "numba", "scikit-learn")
    installed = {name: version(name) for name in libraries}
    return {"graphkt": __version__, "python": sys.version.split()[0], **installed}

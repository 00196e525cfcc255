"""`ReadOptions`: the user's options for reading a table, and their merge with a layout's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from graphkt.data.column_names import normalize_column_name
from graphkt.errors import Option
from graphkt.log.overlap import Repeats
from graphkt.reading.column_roles import RoleChoices, make_header_scorer
from graphkt.reading.sources import Source

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
REPEATS_OPTIONS = (Option("repeats", "merge"), Option("repeats", "attempts"))  # for hints


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read_log`. None means that an option is unset."""

    roles: RoleChoices = field(default_factory=dict)
    questions: Source | None = None
    encoding: str | None = None
    sheet: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    pass_mark: float | str | None = None
    skill_separator: str | None = None
    time_unit: TimeUnit | None = None
    repeats: Repeats = None
    explicit_repeats: Repeats = None  # the caller's `repeats`, which a layout never fills in
    drop_blank: bool | None = None
    quiz: str | None = None
    cohort: str | int | None = None
    keep: Sequence[str] | None = None

    def should_read_column(self, column: str) -> bool:
        """Whether `column` may have a role, or is one of the extra columns to keep."""
        normalized = normalize_column_name(column)
        if self.keep is None or normalized in map(normalize_column_name, self.keep):
            return True
        return make_header_scorer(self.roles)([column]) > 0 or column.startswith(("KC(", "KC ("))

    def with_defaults(self, defaults: "ReadOptions") -> "ReadOptions":
        """Return these options, with each unset one taken from `defaults`."""
        names = (option.name for option in fields(self))
        overrides = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        roles = {role: choice for role, choice in self.roles.items() if choice is not None}
        return replace(replace(defaults, **overrides), roles=defaults.roles | roles)

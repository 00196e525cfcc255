"""The DATA argument, its options, and reading them into a log."""
# ruff: noqa: RUF009  # `_make_field` returns a `dataclasses.field`

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import graphkt as kt
from graphkt.arguments import find_closest_name, format_suggestion
from graphkt.errors import DataNotFoundError, SettingError

DATASETS = {
    "assist09": "ASSIST09",
    "assist12": "ASSIST12",
    "ednet": "EdNet",
    "slam": "SLAM",
    "simulated": "Simulated",
}
_COLUMN_OPTIONS = (
    "student", "question", "correct", "skills", "skill_name", "timestamp", "response_time",
    "question_type", "step", "answer_id", "order", "version",
)  # fmt: skip
_DATASET_OPTIONS = {"path", "track", "part", "sample"}
_FORMAT_OPTIONS = ("encoding", "dayfirst", "cohort")
_DATA_HELP = f"A file of answers, several, a directory of them, or one of: {', '.join(DATASETS)}."


def _make_field(text: str, *names: str, default: bool | None = None) -> Any:
    """Return a dataclass field that `add_data_options` turns into an option with help `text`."""
    option = typer.Option(*names, help=text, rich_help_panel="Reading DATA", show_default=False)
    return dataclasses.field(default=default, metadata={"option": option})


def _make_column_field(role: str) -> Any:
    return _make_field(f"The column of {role}; none for no such column.")


@dataclass
class DataOptions:
    """Where the answers are and how to read them. The fields are a command's options."""

    data: Annotated[list[str], typer.Argument(metavar="DATA", help=_DATA_HELP)]
    layout: str | None = _make_field("The format, where the file does not show it.")
    student: str | None = _make_field("The column of student ids.")
    question: str | None = _make_field("The column of question ids.")
    correct: str | None = _make_field("The column that says right or wrong.")
    skills: str | None = _make_column_field("skills")
    skill_name: str | None = _make_column_field("the skills' names")
    timestamp: str | None = _make_column_field("timestamps")
    response_time: str | None = _make_column_field("response times")
    question_type: str | None = _make_column_field("question types")
    step: str | None = _make_column_field("steps: answers given together")
    version: str | None = _make_column_field("a shuffled test's versions")
    answer_id: str | None = _make_column_field("answer ids")
    order: str | None = _make_column_field("numbers that order the answers")
    questions: Path | None = _make_field("A table of the questions' skills and attributes.")
    encoding: str | None = _make_field("For text that is not UTF-8, UTF-16 or cp1252.")
    sheet: str | None = _make_field("The sheet of a workbook.")
    dayfirst: bool | None = _make_field("How to read 03/04/2024.", "--dayfirst/--monthfirst")
    decimal: str | None = _make_field("The decimal mark: . or ,")
    pass_mark: float | None = _make_field("The least score that counts as right.")
    skill_separator: str | None = _make_field("The separator of the skills in a cell.")
    time_unit: str | None = _make_field(
        "Of timestamps that are not dates: ns, us, ms, s, min, h or d."
    )
    keep: list[str] | None = _make_field("Keep only this further column. May be repeated.")
    repeats: str | None = _make_field(
        "merge or attempts: for rows that seem to be copies of one answer."
    )
    drop_blank: bool = _make_field(
        "Leave out rows without a student, question or answer.", "--drop-blank", default=False
    )
    quiz: str | None = _make_field("Put before one file's slots, as in week5/Q1.")
    cohort: str | None = _make_field("Put before each student's id, where cohorts share their ids.")
    path: Path | None = _make_field("A named data set: your own copy of it.")
    track: str | None = _make_field("slam: en_es, es_en or fr_en.")
    part: str | None = _make_field("slam: train, dev or test.")
    sample: int | None = _make_field("ednet, simulated: how many students; 0 for all of EdNet.")

    @property
    def name(self) -> str:
        return " ".join(self.data)

    def read(self) -> "kt.Log":
        """Read the files or, if there is no such file, the data set of this name."""
        self.require_present()
        if self._is_dataset:
            return self._read_dataset()
        options = self._get_explicit_options()
        self._reject_inapplicable(options.keys() & _DATASET_OPTIONS)
        options |= {name: False for name in _COLUMN_OPTIONS if options.get(name) == "none"}
        return kt.read_log(self.data, **options)  # type: ignore[arg-type]

    @property
    def _is_dataset(self) -> bool:
        return self.name.lower() in DATASETS and not Path(self.name).is_file()

    def require_present(self) -> None:
        """Raise `DataNotFoundError` for a name that is neither a path nor a data set."""
        for name in () if self._is_dataset else self.data:
            if not Path(name).expanduser().exists():
                sibling = find_closest_name(name, map(str, Path(name).parent.glob("*.*")))
                hint = format_suggestion(name, [*DATASETS, sibling] if sibling else DATASETS)
                raise DataNotFoundError(
                    f"{name} is neither a file nor a data set's name{hint} For your own copy of "
                    "a data set, give its name and --path."
                )

    def _read_dataset(self) -> "kt.Log":
        dataset_class = getattr(kt.datasets, DATASETS[self.name.lower()])
        parameters = inspect.signature(dataset_class).parameters
        accepted = {"path", "track", "students"} & parameters.keys()
        options = self._get_explicit_options()
        options.pop("part", None)
        if "sample" in options and "students" in accepted:
            options["students"] = options.pop("sample") or None
        self._reject_inapplicable(options.keys() - accepted)
        dataset = dataset_class(**options)
        if self.part is None:
            return dataset.log
        parts = [name for name in dataset.parts if name != "all"]
        if self.part not in parts:
            hint = format_suggestion(self.part, parts)
            raise SettingError(f"{self.name} has no part {self.part!r}{hint}")
        return getattr(dataset, self.part)

    def _get_explicit_options(self) -> dict[str, object]:
        """Return the options that differ from their defaults."""
        options = list(vars(self).items())[1:]
        return {name: value for name, value in options if value is not getattr(DataOptions, name)}

    def reject_options(self) -> None:
        """Raise `SettingError` if any reading option is set. For data with a fixed format."""
        self._reject_inapplicable(set(self._get_explicit_options()))

    def _reject_inapplicable(self, options: set[str]) -> None:
        if options:
            raise SettingError(f"--{min(options).replace('_', '-')} does not apply to {self.name}")

    def validate_output_path(self, out: Path | None, *inputs: Path | str | None) -> None:
        """Raise `SettingError` if `out` is not writable, or would replace DATA or one of
        `inputs`."""
        from graphkt.reading.directories import list_directory

        if out is None:
            return
        if out.is_dir():
            raise SettingError(f"--out {out} is a directory: name a file")
        directory = next(parent for parent in out.resolve().parents if parent.exists())
        is_device = out.exists() and not out.is_file()
        if not (is_device or (directory.is_dir() and os.access(directory, os.W_OK))):
            raise SettingError(
                f"{out} cannot be written, since {directory} is not a writable directory"
            )
        paths = [Path(name).expanduser() for name in self.data]
        listed = [file for path in paths if path.is_dir() for file in list_directory(path)[0]]
        sources = (*paths, *listed, self.questions, self.path, *inputs)
        for source in map(Path, filter(None, sources)):
            is_linked = out.exists() and source.exists() and out.samefile(source)
            if is_linked or out.resolve() == source.resolve():
                raise SettingError(f"--out {out} would replace an input: name another file")

    def get_pair_options(self, pairs: Path) -> dict[str, Any]:
        """Return the reading options that apply to the table `pairs`, which may lack DATA's
        columns."""
        from graphkt.data.column_names import normalize_column_name
        from graphkt.reading.column_roles import make_header_scorer
        from graphkt.reading.query_pairs import PAIR_ROLES
        from graphkt.reading.sources import read_table

        names = {role: name for role in PAIR_ROLES if (name := getattr(self, role))}
        table = read_table(pairs, make_header_scorer(names), self.encoding)
        present = set(map(normalize_column_name, table.columns))
        roles = [role for role, name in names.items() if normalize_column_name(name) in present]
        absent = {role: False for role, name in names.items() if name == "none"}
        return {name: getattr(self, name) for name in (*roles, *_FORMAT_OPTIONS)} | absent


def add_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand the parameter `data` of `command`, if any, into the DATA argument and its options."""
    parameters = dict(inspect.signature(command).parameters)
    if "data" not in parameters:
        return command
    fields = dataclasses.fields(DataOptions)
    parameters |= inspect.signature(DataOptions).parameters
    for field in fields[1:]:
        annotation = Annotated[field.type, field.metadata["option"]]  # type: ignore[name-defined]
        parameters[field.name] = parameters[field.name].replace(annotation=annotation)

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        data = DataOptions(*(arguments.pop(field.name) for field in fields))
        command(data=data, **arguments)

    wrapper.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return wrapper

"""The options that several commands share, and their conversion to a model or a split."""

import ast
import math
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.models import OptionInfo

import graphkt as kt
from graphkt import models
from graphkt.cli.user_code import create_user_model
from graphkt.errors import DataError, SettingError


def create_option(metavar: str, text: str, *names: str) -> OptionInfo:
    """Create an option whose value is shown as `metavar` in the help."""
    return typer.Option(*names, metavar=metavar, help=text)


def create_flag(name: str, text: str) -> OptionInfo:
    """Create an option that takes no value and has no `--no-` form."""
    return typer.Option(name, help=text)


def _check_csv_suffix(path: Path | None) -> Path | None:
    from graphkt.storage.atomic_write import CSV_SUFFIXES, check_suffix

    if path is not None:
        check_suffix(path, CSV_SUFFIXES)
    return path


PRETRAINED = "pretrained"
ModelFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help=f"A file that `graphkt fit` wrote, or {PRETRAINED} for GraphKT before any fit.",
    ),
]
ModelName = Annotated[
    str,
    create_option("NAME", f"MODULE:ATTRIBUTE of your own, or one of: {', '.join(models.MODELS)}."),
]
Baseline = Annotated[
    str | None, create_option("NAME", "Test the other models against this one of --models.")
]
Jobs = Annotated[
    int | None,
    create_option("COUNT", "Fit in this many processes, or with -1 in one for each CPU."),
]
ModelOut = Annotated[Path | None, create_option("FILE", "Where to save the model.")]
CsvOut = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="By default, standard output.", callback=_check_csv_suffix),
]
Settings = Annotated[
    list[str] | None,
    create_option("NAME=VALUE", "A setting of the model, such as dim=128. Repeatable.", "--set"),
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the split and the model.")]
Device = Annotated[
    str | None, typer.Option(help="cpu or cuda. By default the GPU, if there is one.")
]
Json = Annotated[bool, create_flag("--json", "Print JSON.")]
Test = Annotated[
    str | None,
    create_option(
        "FRACTION|FILE|DATE", "Hold out this fraction, the ids in a file, or all from a date on."
    ),
]
By = Annotated[
    Literal["student", "time", "date", "question"],
    typer.Option(
        help="Hold out whole students (student), each one's latest answers (time), all answers "
        "from one moment on (date), or students and questions (question)."
    ),
]
ProtocolName = Annotated[
    Literal["pykt"] | None,
    typer.Option(help="pykt: at most 199 answers of history and, in compare, pyKT's folds."),
]
Ahead = Annotated[int, typer.Option(min=1, help="Predict this many steps at a time, blind.")]
FirstAttempts = Annotated[
    bool, create_flag("--first-attempts", "Score only a student's first answer to each question.")
]
AsOf = Annotated[
    str | None,
    create_option("DATE", "Mastery as of this time. By default, after each student's last answer."),
]
Threshold = Annotated[float, typer.Option(help="The mastery from which a skill is mastered.")]


def is_pretrained(file: Path) -> bool:
    """Whether `file` names the pre-trained model. An existing file takes precedence."""
    return str(file).lower() == PRETRAINED and not file.is_file()


def load_model(file: Path, device: str | None) -> "kt.Model":
    """Load the `Model` in `file`. Any other estimator raises `SettingError`."""
    model = models.load(file, device)
    if not isinstance(model, kt.Model):
        raise SettingError(f"{file} holds a {type(model).__name__}, which predicts no answers")
    return model


def parse_setting(assignment: str) -> tuple[str, object]:
    """Parse one --set into a name and a value. A value that is no Python literal stays a string."""
    name, equals, text = assignment.partition("=")
    if not equals:
        raise SettingError(f"--set takes NAME=VALUE, not {assignment!r}")
    literal = {"true": "True", "false": "False"}.get(text.lower(), text)
    try:
        return name.strip(), ast.literal_eval(literal)
    except (ValueError, SyntaxError):
        return name.strip(), text


def create_model(name: str, seed: int, device: str | None, settings: Settings = None) -> "kt.Model":
    """Create an unfitted model, and validate `settings` and `device` before any data is read."""
    model = create_user_model(name) if ":" in name else models.create(name)
    if "seed" in model.get_params():
        model.set_params(seed=seed)
    model.set_params(**dict(map(parse_setting, settings or ())))
    if device not in (None, "cpu"):
        from graphkt.training.runtime import choose_device

        choose_device(device)
    if device and "device" in model.get_params():
        model.set_params(device=device)
    model._check_settings()
    return model


def split_names(names: list[str]) -> list[str]:
    """Split the comma-separated values of a repeatable option into one list."""
    return [name.strip() for name in ",".join(names).split(",")]


def parse_as_of(as_of: str | None) -> float | None:
    """Parse --as-of into seconds."""
    if as_of is None:
        return None
    if (seconds := _parse_seconds(as_of)) is None:
        raise SettingError(f"--as-of takes a date such as 2026-03-31, or seconds, not {as_of!r}")
    return seconds


def _parse_seconds(text: str) -> float | None:
    from graphkt.reading.values.timestamps import parse_timestamp

    with suppress(DataError):
        if math.isfinite(seconds := parse_timestamp(text)):
            return seconds
    return None


def parse_test_option(test: str, by: By) -> float | list[str] | datetime:
    """Parse --test into the first argument of `Log.split`."""
    from graphkt.data.answers import MIN_EPOCH_SECONDS
    from graphkt.reading.sources import read_text_file

    if Path(test).is_file():
        return [line for line in read_text_file(Path(test)).splitlines() if line.strip()]
    if by == "date" and (seconds := _parse_seconds(test) or 0) > MIN_EPOCH_SECONDS:
        with suppress(ValueError, OverflowError, OSError):  # outside the range of `datetime`
            return datetime.fromtimestamp(seconds, UTC)
    with suppress(ValueError):
        if 0 < float(test) < 1:
            return float(test)
    raise SettingError(
        "--test takes a fraction such as 0.2, a file of ids or, with --by date, a date "
        f"such as 2026-03-31; not {test!r}"
    )


def split_log(
    log: "kt.Log", test: str | None, by: By, seed: int
) -> tuple["kt.Log", "kt.Log | None"]:
    """Return the training log, and the log that --test holds out or None."""
    if test is not None:
        from graphkt.evaluation.splits import split_train_test

        return split_train_test(log, parse_test_option(test, by), by, seed)
    if by != "student":
        raise SettingError("--by says how --test holds answers out, so it needs --test")
    return log, None

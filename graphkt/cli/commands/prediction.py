"""The commands that write a saved model's outputs: `predict` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

import graphkt as kt
from graphkt.arguments import format_suggestion
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.io import load_model_and_log, write_table
from graphkt.cli.options import create_flag, create_option, parse_as_of
from graphkt.errors import SettingError

_TABLES = ("difficulties", "embeddings", "parameters", "coefficients")


def predict(
    file: options.ModelFile,
    data: DataOptions,
    out: options.CsvOut = None,
    pairs: Annotated[
        Path | None,
        create_option(
            "TABLE",
            "Instead, predict these students' next answers to these questions. A table "
            "without students asks everyone.",
        ),
    ] = None,
    mastery: Annotated[
        bool, create_flag("--mastery", "Instead, give each student's mastery of each skill.")
    ] = False,
    as_of: options.AsOf = None,
    slam: Annotated[
        bool, create_flag("--slam", "Write the SLAM task's file of ids and chances of a mistake.")
    ] = False,
    device: options.Device = None,
) -> None:
    """Give the chance of each answer in DATA, or of answers that are still to come."""
    if sum(map(bool, (pairs, mastery, slam))) > 1 or (slam and out is None):
        raise SettingError(
            "give at most one of --pairs, --mastery and --slam; the last needs --out"
        )
    if as_of is not None and not mastery:
        raise SettingError("--as-of says when mastery is taken, so it needs --mastery")
    timestamp = parse_as_of(as_of)
    data.validate_output_path(out, file, pairs)
    model, log = load_model_and_log(file, data, device)
    if slam and out:
        kt.slam.write_predictions(model, log, out)
    elif mastery:
        write_table(model.mastery(log, timestamp=timestamp), out)
    elif pairs:
        write_table(model.predict_next(log, pairs, **data.get_pair_options(pairs)), out)
    else:
        write_table(model.predict(log), out)


def export(
    file: options.ModelFile,
    table_name: Annotated[
        str, typer.Argument(metavar="TABLE", help=f"{', '.join(_TABLES[:-1])} or {_TABLES[-1]}.")
    ],
    out: options.CsvOut = None,
) -> None:
    """Write one of a saved model's tables, under your own ids."""
    DataOptions([str(file)]).validate_output_path(out)
    model = kt.load(file, "cpu")
    tables = [name for name in _TABLES if hasattr(model, name)]
    if table_name not in tables:
        hint = format_suggestion(table_name, tables)
        raise SettingError(f"a {type(model).__name__} has no table {table_name!r}{hint}")
    write_table(getattr(model, table_name)(), out)

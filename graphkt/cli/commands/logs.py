"""The commands that need only a log: `inspect`, `suggest-skills` and `export-pykt`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import graphkt as kt
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.io import write_table
from graphkt.cli.options import create_flag, create_option, split_log
from graphkt.utils.logging import log_info


def inspect(data: DataOptions, as_json: options.Json = False) -> None:
    """Say how DATA is read, and what is in it."""
    from graphkt.log.summary import summarize_log

    with kt.quiet():
        log = data.read()
    summary = summarize_log(log)
    if as_json:
        document = {"name": log.name, "notes": log.notes} | summary
        print(json.dumps(document, indent=2, ensure_ascii=False))
        return
    print(log.name, *(f"  {note}" for note in log.notes), "", sep="\n")
    for name, value in summary.items():
        print(f"  {name.replace('_', ' '):34}{_format_value(value)}")


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def suggest_skills(
    data: DataOptions,
    out: options.CsvOut = None,
    top_k: Annotated[int, typer.Option(min=1, help="The most suggestions for a question.")] = 3,
    doubtful: Annotated[
        bool, create_flag("--doubtful", "Instead, list the present tags that are probably wrong.")
    ] = False,
    seed: options.Seed = 0,
) -> None:
    """Suggest skills for the questions that have none."""
    data.validate_output_path(out)
    write_table(kt.suggest_skills(data.read(), top_k, doubtful=doubtful, seed=seed), out)


def export_pykt(
    data: DataOptions,
    out: Annotated[Path, create_option("DIRECTORY", "A new or empty directory.")],
    test: options.Test = "0.2",
    folds: Annotated[int, typer.Option(min=2, help="Folds of the training students.")] = 5,
    seed: options.Seed = 0,
) -> None:
    """Write DATA as pyKT's files, split as `fit --test` splits it."""
    train, test_log = split_log(data.read(), test, "student", seed)
    assert test_log is not None
    kt.write_pykt(out, train, test_log, folds=folds, seed=seed)
    log_info(f"wrote pyKT's files to {out}")

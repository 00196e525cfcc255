"""The commands that score models: `evaluate` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

import graphkt as kt
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.io import load_model_and_log
from graphkt.cli.options import create_flag, create_model, create_option, split_names
from graphkt.utils.distributed import is_main_process

_DEFAULT_MODELS = "bkt,dkt,logistic,graphkt"


def evaluate(
    file: options.ModelFile,
    data: DataOptions,
    as_json: options.Json = False,
    breakdown: Annotated[
        bool, create_flag("--breakdown", "Also by the question's frequency, and by position.")
    ] = False,
    group_by: Annotated[
        str | None,
        create_option("COLUMN", "Also by skill, question, student or any column, with intervals."),
    ] = None,
    keep_first: Annotated[
        bool, create_flag("--keep-first", "Also score each student's first answer.")
    ] = False,
    allow_seen: Annotated[
        bool, create_flag("--allow-seen", "Score even answers that were fitted on.")
    ] = False,
    test: Annotated[
        str | None,
        create_option("FRACTION|FILE|DATE", "Score only the part that `fit --test` held out."),
    ] = None,
    by: options.By = "student",
    protocol: options.ProtocolName = None,
    ahead: options.Ahead = 1,
    first_attempts: options.FirstAttempts = False,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Score a saved model on answers that it was not fitted on."""
    if options.is_pretrained(file):
        model, log = load_model_and_log(file, data, device)
    else:
        model, log = options.load_model(file, device), data.read()
    _, test_log = options.split_log(log, test, by, seed)
    result = kt.evaluate(
        model,
        test_log or log,
        group_by=group_by,
        protocol=protocol,
        ahead=ahead,
        first_attempts=first_attempts,
        skip_first=not keep_first,
        allow_seen=allow_seen,
    )
    print(result.to_json() if as_json else result)
    if breakdown and not as_json:
        print("", result.by_frequency.round(4), "", result.by_position.round(4), sep="\n")


def compare(
    data: DataOptions,
    names: Annotated[
        list[str] | None,
        create_option(
            "NAMES",
            f"Joined by commas; your own as MODULE:ATTRIBUTE. By default {_DEFAULT_MODELS}.",
            "--models",
            "--model",
        ),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(
            help="Cross-validate over students; the default, with 5. Or so many of pyKT's folds."
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(help="Repeat with this many seeds: each fold, or without --folds the split."),
    ] = None,
    baseline: options.Baseline = None,
    test: options.Test = None,
    by: options.By = "student",
    protocol: options.ProtocolName = None,
    ahead: options.Ahead = 1,
    first_attempts: options.FirstAttempts = False,
    out: Annotated[
        Path | None, create_option("CSV|JSON|TEX", "Also write the results here.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Fit several models on the same splits. Run again, an interrupted comparison resumes."""
    from graphkt.evaluation.comparison import COMPARISON_SUFFIXES
    from graphkt.storage.atomic_write import check_suffix

    data.validate_output_path(out, test)
    if out is not None:
        check_suffix(out, COMPARISON_SUFFIXES)
    model_names = split_names(names or [_DEFAULT_MODELS])
    models = {name: create_model(name, seed, device) for name in model_names}
    test_selector = None if test is None else options.parse_test_option(test, by)
    comparison = kt.compare(
        models,
        data.read(),
        folds,
        seeds=seeds,
        baseline=baseline,
        test=test_selector,
        by=by,
        protocol=protocol,
        ahead=ahead,
        first_attempts=first_attempts,
        seed=seed,
        n_jobs=jobs,
    )
    if is_main_process():
        if out is not None:
            comparison.save(out)
        print(comparison.to_json() if as_json else comparison)

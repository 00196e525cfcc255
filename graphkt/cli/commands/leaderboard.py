"""The command that fits many models on many logs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import graphkt as kt
from graphkt.arguments import require_known
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.options import create_flag, create_model, create_option, split_names
from graphkt.errors import SettingError
from graphkt.utils.logging import log_info

if TYPE_CHECKING:
    from graphkt.leaderboard.board import Reader

_DEFAULT_TRIALS = 4
_TEXT_SUFFIX = "+text"


def leaderboard(
    data: DataOptions,
    out: Annotated[
        Path, create_option("DIRECTORY", "For the tables, the plot and the finished cells.")
    ],
    names: Annotated[
        list[str] | None,
        create_option(
            "NAMES",
            f"Joined by commas; your own as MODULE:ATTRIBUTE. NAME{_TEXT_SUFFIX} embeds the "
            "questions' text. By default all built in, without text.",
            "--models",
        ),
    ] = None,
    logs: Annotated[list[str] | None, create_option("NAMES", "Only these of DATA's logs.")] = None,
    baseline: options.Baseline = None,
    trials: Annotated[
        int, typer.Option(min=1, help="Settings to try for each cell; the first is the default.")
    ] = _DEFAULT_TRIALS,
    folds: Annotated[
        int | None, typer.Option(min=1, help="Run only this many of the five folds.")
    ] = None,
    max_train: Annotated[
        int | None, typer.Option(min=1, help="Train on students with about this many answers.")
    ] = None,
    max_test: Annotated[
        int | None, typer.Option(min=1, help="Score students with about this many answers.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        create_option(
            "NAME=VALUE", "Fix a setting in every model that has it. Repeatable.", "--set"
        ),
    ] = None,
    test: Annotated[
        str | None, create_option("FRACTION|FILE", "The test students of your own logs.")
    ] = None,
    protocol: options.ProtocolName = None,
    ahead: options.Ahead = 1,
    first_attempts: options.FirstAttempts = False,
    tables_only: Annotated[
        bool, create_flag("--tables-only", "Fit nothing; write the tables from the cells so far.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    jobs: options.Jobs = None,
) -> None:
    """Fit every model on every log. Each DATA is one log, or a directory of the benchmarks' logs.

    Run again, it resumes. Several processes may share one --out.
    """
    from graphkt.leaderboard import board

    for suffix in board.SUFFIXES:
        data.validate_output_path(out / f"{board.STEM}.{suffix}", test)
    if any(Path(name).expanduser().resolve() == out.resolve() for name in data.data):
        raise SettingError(f"--out {out} is read as DATA, so the tables would be too: name another")
    model_names = split_names(names or [*kt.models.MODELS])
    models = {name: _create_entry(name, seed, device) for name in model_names}
    readers = _create_readers(data, test, seed)
    if logs:
        require_known(data.name, "log", split_names(logs), readers)
        readers = {name: readers[name] for name in split_names(logs)}
    result = board.run_leaderboard(
        models,
        readers,
        baseline=baseline,
        trials=trials,
        folds=folds,
        max_train=max_train,
        max_test=max_test,
        fixed=dict(map(options.parse_setting, settings or ())),
        protocol=protocol,
        ahead=ahead,
        first_attempts=first_attempts,
        seed=seed,
        n_jobs=jobs,
        output_directory=out,
        tables_only=tables_only,
    )
    log_info(f"wrote {board.STEM}.{{{','.join(board.SUFFIXES)}}} to {out}")
    print(result)


def _create_entry(name: str, seed: int, device: str | None) -> "kt.Model":
    """Create the model `name`. With the suffix `+text`, its `embedding` is `kt.Text()`."""
    if not name.lower().endswith(_TEXT_SUFFIX):
        return create_model(name, seed, device)
    model = create_model(name[: -len(_TEXT_SUFFIX)], seed, device)
    if "embedding" not in model.get_params():
        raise SettingError(
            f"--models {name}: {type(model).__name__} has no setting 'embedding', so it cannot "
            f"read text. Use a model that has one, such as graphkt{_TEXT_SUFFIX}."
        )
    return model.set_params(embedding=kt.Text())


def _create_readers(data: DataOptions, test: str | None, seed: int) -> dict[str, "Reader"]:
    """Return a reader for each log, by name. Nothing is read yet, but a missing path raises."""
    from graphkt.datasets.benchmark_logs import list_benchmark_logs, load_benchmark_split

    readers: dict[str, Reader] = {}
    for source in data.data:
        path = Path(source).expanduser()
        source_readers: dict[str, Reader] = {
            n: partial(load_benchmark_split, path, n) for n in list_benchmark_logs(path)
        }
        if not source_readers:
            source_data = replace(data, data=[source])
            source_data.require_present()
            log_name = path.name.partition(".")[0] or source
            source_readers[log_name] = partial(_read_and_split, source_data, test, seed)
        elif test is not None:
            raise SettingError(f"the logs in {source} have fixed test students: leave out --test")
        elif len(data.data) == 1:
            data.reject_options()
        for name, reader in source_readers.items():
            readers[f"{name} ({source})" if name in readers else name] = reader
    return readers


def _read_and_split(data: DataOptions, test: str | None, seed: int) -> tuple["kt.Log", "kt.Log"]:
    from graphkt.evaluation.splits import split_fixed_test

    selector = None if test is None else options.parse_test_option(test, "student")
    return split_fixed_test(data.read(), selector, seed)

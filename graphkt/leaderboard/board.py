"""`run_leaderboard`: fit the cells, then build the tables and the plot."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock
from matplotlib.figure import Figure
from sklearn.base import clone

from graphkt import export, storage
from graphkt.arguments import Count, Natural, checked, format_suggestion, require
from graphkt.errors import ArgumentError, GraphKTError, SettingError
from graphkt.evaluation.comparison_runner import check_entries
from graphkt.evaluation.protocol import EvaluationProtocol, ProtocolName
from graphkt.evaluation.run_cache import RunRecord
from graphkt.evaluation.splits import split_fixed_test
from graphkt.evaluation.workers import uses_workers
from graphkt.leaderboard import tables
from graphkt.leaderboard.cells import CellStore, DatasetSplits
from graphkt.leaderboard.figure import plot_auc_against_time
from graphkt.leaderboard.fits import REFUSED, Budget
from graphkt.leaderboard.results import build_log_rows, build_table
from graphkt.log import Log
from graphkt.model import Model
from graphkt.utils.logging import format_count, log_info, quiet

Reader = Callable[[], Log | tuple[Log, Log]]
LogSource = Log | tuple[Log, Log] | Reader
STEM = "leaderboard"
SUFFIXES = ("md", "csv", "tex", "png", "pdf")
_DPI = 130


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """The result of `run_leaderboard`. `table` has a row for each `log` and `model`.

    Its `status` is "scored", or else "failed", "refused" or "not run", with any message in `error`.
    The scores, gaps and p-values are those of a `Comparison`, within each log.
    """

    table: pd.DataFrame
    baseline: str | None
    _budget: Budget

    def __repr__(self) -> str:
        return tables.format_overview(self.table, self._budget, self.baseline)

    def to_latex(self) -> str:
        """The AUC of each model on each log, as a LaTeX `table` environment that needs no package.

        Each log's best is bold, and an arrow marks a significant gap to the `baseline`.
        """
        return tables.to_latex(self.table, self._budget, self.baseline)

    def plot(self) -> Figure:
        """Plot the AUC against the seconds of a fit, with a panel for each log."""
        return plot_auc_against_time(self.table)

    @checked
    def save(self, output_directory: storage.PathLike) -> None:
        """Write `leaderboard.md`, `.csv`, `.tex`, `.png` and `.pdf` into `output_directory`."""
        directory = Path(output_directory).expanduser()
        paths = {suffix: directory / f"{STEM}.{suffix}" for suffix in SUFFIXES}
        markdown = tables.to_markdown(self.table, self._budget, self.baseline, paths["png"].name)
        export.to_csv(self.table, paths["csv"])
        export.write_text(paths["md"], markdown)
        export.write_text(paths["tex"], self.to_latex())
        figure = self.plot()
        for suffix in ("png", "pdf"):
            with storage.write_atomically(paths[suffix]) as temporary_path:
                figure.savefig(temporary_path, format=suffix, dpi=_DPI)


@checked
def run_leaderboard(
    models: Mapping[str, Model],
    logs: Mapping[str, LogSource],
    *,
    baseline: str | None = None,
    trials: Count = 4,
    folds: Count | None = None,
    max_train: Count | None = None,
    max_test: Count | None = None,
    fixed: Mapping[str, object] | None = None,
    protocol: ProtocolName | None = None,
    ahead: Count = 1,
    first_attempts: bool = False,
    seed: Natural = 0,
    n_jobs: int | None = None,
    output_directory: storage.PathLike | None = None,
    tables_only: bool = False,
) -> Leaderboard:
    """Fit every model on every log, with the same splits and an equal search for settings.

    A log's training students form five folds. Each fit trains on four, validates on the fifth, and
    is scored on the test students. A model that fails leaves a marked cell, and the run continues.
    An interrupted call, made again, resumes as `compare` does.

    Args:
        models: By name.
        logs: By name: a log, a pair `(train, test)`, or a function that returns either. A single
            log's test students are those with a `fold` of -1, or else a seeded fifth.
        baseline: The name of the model that the others are tested against, on each log.
        trials: The fits of the random search on the first fold. The first has the model's own
            settings, and is the only one if it has no `search_space`.
        folds: Run only this many of the five folds.
        max_train, max_test: Sample whole students with about this many answers.
        fixed: Settings for every model that has them, which the search does not change.
        protocol, ahead, first_attempts: As in `evaluate`.
        seed: Seeds the splits, the search and the bootstrap.
        n_jobs: As in `compare`.
        output_directory: Receives the files of `Leaderboard.save`, and stores the finished fits.
        tables_only: Fit nothing, and use the fits that `output_directory` stores.
    """
    models = _prepare_models({str(name): model for name, model in models.items()}, fixed or {})
    check_entries(models, baseline)
    logs = {str(name): source for name, source in logs.items()}
    _check_logs(logs)
    if tables_only and output_directory is None:
        raise SettingError("tables_only reads the fits in output_directory, which is None")
    is_parallel = uses_workers(n_jobs)
    scoring_protocol = EvaluationProtocol(protocol, ahead, first_attempts)
    budget = Budget(trials, folds, max_train, max_test, scoring_protocol, dict(fixed or {}), seed)
    directory = None if output_directory is None else Path(output_directory).expanduser()
    store = CellStore(directory, models, budget)
    datasets: dict[str, DatasetSplits | Exception] = {}
    for name, dataset in _iter_datasets(logs, budget):
        datasets[name] = dataset
        if isinstance(dataset, DatasetSplits) and not tables_only:
            _log_reuse(store, dataset)
            for model_name in () if is_parallel else models:
                store.fit_cell(dataset, model_name)
    if is_parallel and not tables_only:
        readable = [dataset for dataset in datasets.values() if isinstance(dataset, DatasetSplits)]
        store.fit_cells_in_workers(readable, n_jobs)
    # Whichever process writes last has also read last, so it leaves out no finished cell.
    with FileLock(store.run_cache.directory / "tables.lock") if directory else nullcontext():
        rows = (row for log in logs for row in _build_rows(store, log, datasets[log], baseline))
        leaderboard = Leaderboard(build_table(rows, baseline), baseline, budget)
        if directory is not None:
            _log_replacement(leaderboard.table, directory)
            leaderboard.save(directory)
    store.run_cache.close()
    return leaderboard


def _prepare_models(models: dict[str, Model], fixed: Mapping[str, object]) -> dict[str, Model]:
    """Return a clone of each model, with those of the `fixed` settings that it has."""
    for name, model in models.items():
        require(f"models[{name!r}]", model, Model)
    valid_keys = sorted({key for model in models.values() for key in model.get_params()})
    for key in fixed:
        if key not in valid_keys:
            suggestion = format_suggestion(key, valid_keys)
            raise ArgumentError(f"none of the models takes {key!r}{suggestion}")
    return {
        name: clone(model).set_params(**{k: fixed[k] for k in fixed if k in model.get_params()})
        for name, model in models.items()
    }


def _check_logs(logs: Mapping[str, LogSource]) -> None:
    if not logs:
        raise SettingError('logs must be a dict such as {"course": log}, not an empty one')
    for name, source in logs.items():
        if not callable(source):
            _require_log_or_pair(name, source)


def _require_log_or_pair(name: str, source: object) -> None:
    is_pair = isinstance(source, tuple | list) and len(source) == 2
    for part in source if is_pair else [source]:  # type: ignore[attr-defined]
        require(f"logs[{name!r}], or each of its (train, test),", part, Log)


def _iter_datasets(
    logs: Mapping[str, LogSource], budget: Budget
) -> Iterator[tuple[str, DatasetSplits | Exception]]:
    """Read and split each log in turn. Of several logs, an unusable one yields its error."""
    for name, source in logs.items():
        dataset: DatasetSplits | Exception
        try:
            with quiet():
                parts = source() if callable(source) else source
                _require_log_or_pair(name, parts)
                if isinstance(parts, Log):
                    parts = split_fixed_test(parts, None, budget.seed)
                dataset = DatasetSplits(name, *parts, budget)
        except (GraphKTError, OSError) as error:
            if len(logs) == 1:
                raise
            log_info(f"{name}: {REFUSED}: {error}")
            dataset = error
        yield name, dataset


def _log_reuse(store: CellStore, dataset: DatasetSplits) -> None:
    if reused_count := sum(len(store.find_scored_folds(dataset, name)) for name in store.models):
        log_info(f"{dataset.name}: reusing {format_count(reused_count, 'finished fold')}")


def _log_replacement(table: pd.DataFrame, output_directory: Path) -> None:
    if (output_directory / f"{STEM}.csv").exists():
        models, logs = (format_count(table[name].nunique(), name) for name in ("model", "log"))
        log_info(
            f"replacing the tables: they show only this run's {models} and {logs}; "
            "other cells stay in cells/"
        )


def _build_rows(
    store: CellStore, log: str, dataset: DatasetSplits | Exception, baseline: str | None
) -> list[RunRecord]:
    if isinstance(dataset, DatasetSplits):
        cells = {name: store.load_records(dataset, name) for name in store.models}
    else:
        cells = {name: [{"status": REFUSED, "error": str(dataset)}] for name in store.models}
    return build_log_rows(log, cells, baseline)

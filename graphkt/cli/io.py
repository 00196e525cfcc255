"""Loading a command's model and log, and writing its table."""

from pathlib import Path
from typing import TYPE_CHECKING

import graphkt as kt
from graphkt.cli.data import DataOptions
from graphkt.cli.options import is_pretrained, load_model
from graphkt.utils.logging import log_info

if TYPE_CHECKING:
    import pandas as pd


def write_table(table: "pd.DataFrame", out: Path | None) -> None:
    """Write `table` as CSV to `out`, or to standard output if it is None."""
    from graphkt.export import to_csv

    print(to_csv(table, out) or "", end="")
    if out is not None:
        log_info(f"wrote {len(table):,} rows to {out}")


def load_model_and_log(
    file: Path, data: DataOptions, device: str | None
) -> tuple["kt.Model", "kt.Log"]:
    """Return the model in `file` and the log of `data`. The model registers the new questions of
    --questions; the pre-trained model registers all of the log's."""
    if is_pretrained(file):
        log = data.read()
        return kt.GraphKT.pretrained(log.catalog).set_params(device=device), log
    model = load_model(file, device)
    log = data.read()
    if data.questions is not None:
        with kt.quiet():
            model.add_questions(log.catalog)
    return model, log

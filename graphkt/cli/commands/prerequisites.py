"""The command `prerequisites`."""

from typing import Annotated

import typer

import graphkt as kt
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.io import write_table

_DEFAULT_MIN_STABILITY = 0.5


def prerequisites(
    data: DataOptions,
    out: options.CsvOut = None,
    ordered: Annotated[
        bool | None,
        typer.Option(
            "--ordered/--unordered",
            help="Whether each student's rows are in time order. By default it is detected.",
        ),
    ] = None,
    min_stability: Annotated[
        float, typer.Option(min=0, max=1, help="Omit the edges that are less stable.")
    ] = _DEFAULT_MIN_STABILITY,
    seed: options.Seed = 0,
) -> None:
    """Infer which skills are prerequisites of which, with each edge's stability."""
    data.validate_output_path(out)
    table = kt.infer_prerequisites(
        data.read(), ordered=ordered, min_stability=min_stability, seed=seed
    )
    write_table(table, out)

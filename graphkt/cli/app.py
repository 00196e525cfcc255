"""The Typer application and its list of commands."""

from typing import Annotated

import typer

import graphkt as kt
from graphkt.cli.commands import (
    evaluation,
    fitting,
    leaderboard,
    logs,
    prediction,
    prerequisites,
    teaching,
)
from graphkt.cli.data import add_data_options
from graphkt.cli.options import create_flag, create_option
from graphkt.cli.user_code import import_user_module

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (  # in the order of `--help`
    *(fitting.demo, logs.inspect, fitting.fit, evaluation.evaluate, prediction.predict),
    *(evaluation.compare, fitting.tune, logs.suggest_skills, prediction.export, logs.export_pykt),
    *(leaderboard.leaderboard, teaching.skills, teaching.recommend, teaching.due),
    *(teaching.audit, teaching.report, prerequisites.prerequisites),
):
    app.command()(add_data_options(command))


@app.callback(invoke_without_command=True)
def handle_global_options(
    version: Annotated[bool, create_flag("--version", "Print the version.")] = False,
    modules: Annotated[
        list[str] | None,
        create_option("MODULE", "Defines the class of a saved model of your own.", "--import"),
    ] = None,
) -> None:
    """Knowledge tracing: from students' past answers, predict their next ones."""
    if version:
        print(f"graphkt {kt.__version__}")
        raise typer.Exit
    for module in modules or ():
        import_user_module(module)

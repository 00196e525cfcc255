"""The analyst's part of the report: the data, the model's scores, and figures."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphkt import metrics
from graphkt.evaluation.evaluator import evaluate_with_predictions
from graphkt.evaluation.result import Result, format_leak_labels
from graphkt.log import Log
from graphkt.log.summary import summarize_log
from graphkt.model import Model
from graphkt.plot import figures
from graphkt.plot.report import baselines

MAX_SCORED_ANSWERS = 300_000  # a larger log is scored on a sample of its students


@dataclass(frozen=True)
class Analysis:
    scored_students: int
    result: Result
    mark: str  # why the model's scores may be too high
    summary: dict[str, int | float | str]
    scores: dict[str, dict[str, float | None]]  # by predictor, the model first
    calibration: str  # this and the next two are SVG, or empty
    training: str
    graph: str


def analyze_model(model: Model, full_log: Log) -> Analysis:
    log = full_log.sample(MAX_SCORED_ANSWERS, seed=0)
    skip_first = bool(log.scored().any())
    result, predicted = evaluate_with_predictions(
        model, log, skip_first=skip_first, allow_seen=True
    )
    scored = log.scored(skip_first)
    correct, mark = log.correct[scored], format_leak_labels(result)
    scores = {type(model).__name__ + mark: _compute_scores(correct, predicted)}
    for name, probability in _iter_baselines(model, log, result):
        scores[name] = _compute_scores(correct, probability[scored])
    return Analysis(
        scored_students=log.num_students,
        result=result,
        mark=mark,
        summary=summarize_log(full_log),
        scores=scores,
        calibration=_render_svg((4.6, 4.2), figures.draw_calibration, correct, predicted, mark),
        training=_render_svg((5.2, 4.2), figures.training, model) if model.history_ else "",
        graph=_render_svg((8, 8), figures.skill_graph, full_log) if full_log.num_skills else "",
    )


def _iter_baselines(model: Model, log: Log, result: Result) -> Iterator[tuple[str, np.ndarray]]:
    # The difficulties are as much in-sample as the model, but they use no hindsight.
    mark = format_leak_labels(replace(result, hindsight=[]))
    name = f"Question difficulty plus the student's running residual{mark}"
    yield name, baselines.predict_difficulty_and_residual(model, log)
    yield "The student's running mean", baselines.predict_running_mean(log)
    if log.num_skills:
        yield "The student's running mean on the skill", baselines.predict_running_skill_mean(log)


def _compute_scores(correct: np.ndarray, probability: np.ndarray) -> dict[str, float | None]:
    metric_functions = (metrics.auc, metrics.accuracy, metrics.log_loss)
    return {metric.__name__: metric(correct, probability) for metric in metric_functions}


def _render_svg(size: tuple[float, float], draw: Callable[..., Axes], *arguments: object) -> str:
    """Return the SVG of `draw(*arguments)`. Text stays text, so browser fonts supply the glyphs
    that Matplotlib's lack."""
    figure = Figure(size, layout="constrained")
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        draw(*arguments, ax=figure.subplots())
        figure.savefig(text, format="svg", bbox_inches="tight", metadata=no_metadata)
    return "<svg" + text.getvalue().partition("<svg")[2]

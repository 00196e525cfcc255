"""The commands that fit one model: `demo`, `fit` and `tune`."""

from pathlib import Path
from typing import Annotated

import typer

import graphkt as kt
from graphkt.cli import options
from graphkt.cli.data import DataOptions
from graphkt.cli.options import create_model, create_option, is_pretrained, split_log
from graphkt.errors import SettingError
from graphkt.utils.distributed import is_main_process
from graphkt.utils.logging import log_info

_DEFAULT_MODEL = "graphkt"


def demo(
    model: options.ModelName = _DEFAULT_MODEL, seed: options.Seed = 0, device: options.Device = None
) -> None:
    """Fit, score and follow simulated students. It needs no network."""
    estimator = create_model(model, seed, device)
    log = kt.datasets.Simulated(seed=seed).log
    train, test = log.split(0.2, seed=seed)
    print(log, flush=True)
    print(kt.evaluate(estimator.fit(train), test))
    learner = estimator.learner(test.students.names[0], test)
    answer_count = learner.num_answers
    print(f"\nMastery of the simulated student {learner.student}, after {answer_count} answers:")
    print(learner.mastery().rename_axis(None).to_string(float_format="{:.2f}".format))
    print("\nWhat to ask next:")
    for row in learner.recommend(k=3).itertuples():
        print(f"  {row.question}: {row.reason}")


def fit(
    data: DataOptions,
    model: options.ModelName = _DEFAULT_MODEL,
    out: options.ModelOut = None,
    test: options.Test = None,
    by: options.By = "student",
    settings: options.Settings = None,
    update: Annotated[
        Path | None, create_option("FILE", "Go on training this saved model on DATA.")
    ] = None,
    checkpoint: Annotated[
        Path | None, create_option("FILE", "Keep the progress here, and resume from it.")
    ] = None,
    for_serving: Annotated[
        bool, typer.Option("--for-serving", help="Save without the hashes of the training answers.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model. With --test, hold answers out and score them."""
    if out is None and test is None:
        raise SettingError(
            "nothing would be kept: give --out FILE to save the model, or --test 0.2 to score it"
        )
    if update and settings:
        raise SettingError("--update keeps the saved model's settings, so --set does not apply")
    data.validate_output_path(out, checkpoint, test)
    data.validate_output_path(checkpoint, update, test)
    if update and is_pretrained(update):  # where every GraphKT starts
        update = None
    # Created before `update` is loaded, since that may need the class that --model imports.
    is_model_needed = not update or model != _DEFAULT_MODEL
    new_model = create_model(model, seed, device, settings) if is_model_needed else None
    estimator = kt.load(update, device) if update else new_model
    assert estimator is not None
    model_class = type(estimator)
    if new_model is not None and type(new_model) is not model_class:
        raise SettingError(f"{update} holds a {model_class.__name__}, so --model does not apply")
    if test is not None and not isinstance(estimator, kt.Model):
        raise SettingError(f"a {model_class.__name__} predicts no answers for --test to score")
    train, test_log = split_log(data.read(), test, by, seed)
    log_info(f"fitting {estimator!r} on {train!r}")
    estimator.partial_fit(train, checkpoint=checkpoint)
    if is_main_process():
        _save_model(estimator, out, seen=not for_serving)
        if checkpoint is not None:
            checkpoint.unlink(missing_ok=True)
        _print_test_result(estimator, test_log, as_json)


def tune(
    data: DataOptions,
    model: options.ModelName = _DEFAULT_MODEL,
    trials: Annotated[int, typer.Option(min=1)] = 20,
    timeout: Annotated[
        float | None, typer.Option(help="Start no trial after this many seconds.")
    ] = None,
    out: options.ModelOut = None,
    test: options.Test = None,
    by: options.By = "student",
    settings: options.Settings = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Search for a model's settings on validation students, and fit the best."""
    data.validate_output_path(out, test)
    estimator = create_model(model, seed, device, settings)
    train, test_log = split_log(data.read(), test, by, seed)
    tuning = kt.tune(estimator, train, trials, timeout=timeout, seed=seed)
    if not is_main_process():
        return
    _save_model(tuning.model, out)
    set_options = " ".join(f"--set {name}={value}" for name, value in tuning.settings.items())
    print(f"best validation score {tuning.score:.4f}, with {set_options or 'the settings given'}")
    _print_test_result(tuning.model, test_log)


def _save_model(estimator: "kt.Model", out: Path | None, seen: bool = True) -> None:
    """Save to `out`, if set. Call it before printing, since standard output may be closed."""
    if out is not None:
        estimator.save(out, seen=seen)
        log_info(f"saved the model to {out}")


def _print_test_result(estimator: "kt.Model", test: "kt.Log | None", as_json: bool = False) -> None:
    if test is not None:
        result = kt.evaluate(estimator, test)
        print(result.to_json() if as_json else result)

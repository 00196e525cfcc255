"""graphkt's side of each job, through its public API. Without `device`, a model uses the GPU."""

import gc
import math
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
from common import export_split, load_benchmark_split
from torch.profiler import DeviceType, ProfilerActivity, profile

import graphkt as kt

BATCH_SIZE = 4608  # about as many steps per epoch as pyKT takes
CONTEXT = 200
BASE_EPOCHS, TIMED_EPOCHS = 2, 20
MAX_REPEATS, REPEAT_SECONDS = 3, 3
LEARNER_WARM_UP, LEARNER_ANSWERS = 20, 200
SAMPLE_ANSWERS = 40_000

# graphkt imports lazily, and no timed fit should include these imports.
_ = kt.DKT, kt.DKVMN, kt.GraphKT, kt.DeepFM, kt.PEBG, kt.GNN, kt.compare, kt.evaluate


def get_data_directory():
    return Path(os.environ["GPU_CHECK_DATA"])


def read_split(dataset="assist09"):
    """Return new training and test logs, with nothing cached by a previous fit."""
    if dataset == "slam":
        slam = kt.datasets.SLAM(path=get_data_directory() / dataset)
        return slam.train, slam.test
    return load_benchmark_split(get_data_directory(), dataset)


def create_model(name, settings=None, is_warm_up=False):
    settings = (settings or {}) | ({"max_epochs": 1} if is_warm_up else {})
    return kt.DKT(kt.GNN(), **settings) if name == "gnn-dkt" else kt.models.create(name, **settings)


def create_epoch_model(name, settings, epochs):
    loop_settings = {
        "batch_size": BATCH_SIZE,
        "validation": 0,
        "max_epochs": epochs,
        "patience": epochs,
    }
    return create_model(
        name, settings | loop_settings | ({"context": CONTEXT} if "heads" in settings else {})
    )


def synchronize_device():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def time_call(function, *arguments, **keywords):
    """Return the wall time in seconds and the result of `function`."""
    gc.collect()
    synchronize_device()
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    synchronize_device()
    return time.perf_counter() - start, result


def time_fit(model, settings=None, dataset="assist09", is_warm_up=False):
    train, test = read_split(dataset)
    seconds, fitted = time_call(create_model(model, settings, is_warm_up).fit, train)
    auc = kt.evaluate(fitted, test).auc
    return {"seconds": seconds, "auc": auc, "epochs": len(fitted.history_)}


def time_epoch(model, settings, epochs, is_warm_up=False):
    """Time one epoch. The AUC is from an untimed first fit of `epochs` epochs, as for the peer."""
    train, test = read_split()
    fitted = create_epoch_model(model, settings, 1 if is_warm_up else epochs).fit(train)
    figures = {"auc": kt.evaluate(fitted, test).auc, "epochs": epochs, "answers": len(train)}
    if is_warm_up:
        return figures
    short_times, long_times = [], []
    while len(long_times) < MAX_REPEATS and sum(short_times + long_times) < REPEAT_SECONDS:
        for count, times in ((BASE_EPOCHS, short_times), (BASE_EPOCHS + TIMED_EPOCHS, long_times)):
            seconds, fitted = time_call(create_epoch_model(model, settings, count).fit, train)
            if len(fitted.history_) != count:
                raise RuntimeError(f"max_epochs={count} ran {len(fitted.history_)} epochs")
            times.append(seconds)
    return figures | {
        "seconds": (min(long_times) - min(short_times)) / TIMED_EPOCHS,
        "short_fit_seconds": min(short_times),
        "long_fit_seconds": min(long_times),
        "long_fit_auc": kt.evaluate(fitted, test).auc,
    }


def count_kernels(model, settings):
    """Count the kernels of one epoch, per BATCH_SIZE answers. Without a GPU, CPU operators."""
    train, _ = read_split()
    device = "CUDA" if torch.cuda.is_available() else "CPU"
    create_epoch_model(model, settings, 1).fit(train)
    counts = []
    for epochs in (BASE_EPOCHS, BASE_EPOCHS + 1):
        with profile(activities=[getattr(ProfilerActivity, device)]) as profiler:
            create_epoch_model(model, settings, epochs).fit(train)
            synchronize_device()
        # profiler.events() would take tens of seconds to build its tree.
        events = profiler.profiler.kineto_results.events()
        names = [e.name() for e in events if e.device_type() == getattr(DeviceType, device)]
        counts.append(sum(not name.startswith(("Memcpy", "Memset")) for name in names))
    per_epoch = counts[1] - counts[0]
    return {"per_epoch": per_epoch, "per_step": per_epoch / math.ceil(len(train) / BATCH_SIZE)}


def time_compare(model, is_warm_up=False, **split):
    """`compare` prints no progress of its fits, so the untimed fit is the one that is logged."""
    create_model(model, is_warm_up=True).fit(read_split()[0])
    log = kt.datasets.ASSIST09(path=get_data_directory() / "assist09/full").log
    models = {model: create_model(model, is_warm_up=is_warm_up)}
    with tempfile.TemporaryDirectory() as cache:  # empty, so that no run is resumed
        seconds, comparison = time_call(kt.compare, models, log, cache=cache, **split)
    return {"seconds": seconds, "auc": comparison.table["auc"].iloc[0]}


def time_learner(model, is_warm_up=False):
    """Return the median milliseconds of one `observe` and one `predict`."""
    train, _ = read_split()
    fitted = create_model(model, is_warm_up=True).fit(train.sample(SAMPLE_ANSWERS))
    answers = train.to_frame(["question", "correct"])[: LEARNER_WARM_UP + LEARNER_ANSWERS]
    figures = {}
    for key, device in {"default": None, "cuda": "cuda"}.items():
        learner = fitted.set_params(device=device if torch.cuda.is_available() else None).learner()
        seconds = []
        for question, correct in answers.itertuples(index=False):
            start = time.perf_counter()
            learner.observe(question, bool(correct))
            learner.predict([question])
            seconds.append(time.perf_counter() - start)
        figures[key] = 1000 * statistics.median(seconds[LEARNER_WARM_UP:])
    return figures


def export_peer_data():
    export_split(get_data_directory(), "assist09", os.environ["GPU_CHECK_EXPORT"])
    return {}

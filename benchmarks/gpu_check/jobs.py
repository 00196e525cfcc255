"""The jobs of the stages that need data. A job fills one column of one row of a stage's table."""

import re

ATTENTION = {"dim": 64, "heads": 4, "layers": 1, "dropout": 0.2, "lr": 0.003}
LARGE_ATTENTION = ATTENTION | {"dim": 256, "heads": 8, "layers": 4, "lr": 0.0003}
# By row: the model, its settings on both sides, and the epochs after which both are scored.
EPOCH_ROWS = {
    "dkt-128": ("dkt", {"dim": 128, "lr": 0.003}, 6),
    "dkvmn-128x20": ("dkvmn", {"dim": 128, "slots": 20, "lr": 0.005}, 2),
    "dkvmn-200x50": ("dkvmn", {"dim": 200, "slots": 50, "lr": 0.005}, 2),
    "akt-64x1": ("akt", ATTENTION, 4),
    "akt-256x4": ("akt", LARGE_ATTENTION, 2),
    "sakt": ("sakt", ATTENTION, 5),
    "simplekt": ("simplekt", ATTENTION, 5),
    "rekt": ("rekt", {"dim": 64, "lr": 0.002}, 3),
}
REKT_TIMED_STEPS = 8
# The slowest CPU fits start first.
ACCURACY_ROWS = (
    *("akt", "rekt", "simplekt", "pebg-dkt", "gnn-dkt"),
    *("graphkt", "sakt", "dkvmn", "dkt"),
)
FIT_ROWS = {
    "pebg-dkt": {"model": "pebg-dkt"},
    "graphkt": {"model": "graphkt"},
    "graphkt-5-members": {"model": "graphkt", "settings": {"members": 5}},
    "gnn-dkt": {"model": "gnn-dkt"},
    "pebg-dkvmn": {"model": "pebg-dkvmn"},
    "deepfm-slam": {"model": "deepfm", "dataset": "slam"},
}
TIMEOUT = 60
UNTIMED_TIMEOUT = 300  # these jobs compile the kernels


def make_job(stage, row, column, function, timeout=TIMEOUT, **arguments):
    labels = {"stage": stage, "row": row, "column": column}
    return labels | {"function": function, "timeout": timeout, "arguments": arguments}


def list_accuracy_jobs(seed_count):
    for row in ACCURACY_ROWS:
        for seed in range(seed_count):
            for column, device in {"GPU": None, "CPU": "cpu"}.items():
                arguments = {"model": row, "settings": {"seed": seed, "device": device}}
                yield make_job("accuracy", row, column, "time_fit", UNTIMED_TIMEOUT, **arguments)


def list_epoch_jobs():
    for row, (model, settings, epochs) in EPOCH_ROWS.items():
        arguments = {"model": model, "settings": settings}
        yield make_job("epochs", row, "ours", "time_epoch", epochs=epochs, **arguments)
        yield make_job("epochs", row, "kernels", "count_kernels", 40, **arguments)
        length = {"steps": REKT_TIMED_STEPS} if model == "rekt" else {"epochs": epochs}
        yield make_job("epochs", row, "peer", "time_peer", **length, **arguments)


def list_fit_jobs():
    for row, arguments in FIT_ROWS.items():
        for column in ("first", "repeat"):
            yield make_job("fits", row, column, "time_fit", **arguments)
    yield make_job("fits", "pebg-dkt-live", "live", "time_learner", model="pebg-dkt")
    arguments = {"model": "graphkt", "dataset": "xes3g5m"}
    yield make_job("fits", "graphkt-xes3g5m", "first", "time_fit", 3 * TIMEOUT, **arguments)
    for model in ("pebg-dkt", "graphkt"):
        for column, split in {"1 split": {"test": 0.2}, "5 folds": {"folds": 5}}.items():
            yield make_job("fits", f"{model}-folds", column, "time_compare", model=model, **split)


def list_warm_up_jobs(jobs):
    """One-epoch versions of our timed `jobs`, which fill the numba and Triton caches."""
    for job in reversed(jobs):  # the longest are among the last
        if job["column"] in ("ours", "first", "live", "1 split", "5 folds"):
            arguments = job["arguments"] | {"is_warm_up": True}
            yield job | {"stage": "warm-up", "timeout": UNTIMED_TIMEOUT, "arguments": arguments}


def matches_expression(row, expression):
    """As pytest's -k: substrings of `row`, combined with and, or, not and parentheses."""

    def evaluate_word(match):
        return match[0] if match[0] in ("and", "or", "not") else str(match[0].lower() in row)

    return not expression or eval(re.sub(r"[^\s()]+", evaluate_word, expression))


def select_jobs(stages, expression, seed_count):
    jobs = [*list_accuracy_jobs(seed_count), *list_epoch_jobs(), *list_fit_jobs()]
    return [
        job for job in jobs if job["stage"] in stages and matches_expression(job["row"], expression)
    ]

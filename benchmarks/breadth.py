"""Time every feature, in Python and on the command line, on 1,000 to 25 million answers."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from breadth_features import FEATURES, Workload
from common import parse_arguments
from peers.measure import measure_usage

import graphkt as kt

# Student count, mean answers per student, question count and skill count.
SIZES = {
    "1k": (40, 25, 200, 20),
    "assist09": None,
    "10x": (38_000, 66, 15_000, 100),
    "1x-long": (10, 25_000, 15_000, 100),
    "1x-wide": (3_800, 66, 150_000, 1_000),
    "10x-long": (100, 25_000, 15_000, 100),
    "100x": (380_000, 66, 15_000, 100),
}
DEFAULT_SIZES = ("1k", "assist09", "10x")
# From this many answers, the features that match SLOW_PATTERN run only if --only selects them.
LARGE_ANSWER_COUNT = 1_000_000
SLOW_PATTERN = (
    "xapi|export|GNN|Vectors|fit (akt|sakt|simplekt|sparsekt|saint|deep|dkt-|qikt|rekt|gikt)"
)


def load_log(size, data_directory):
    if SIZES[size] is None:
        return kt.datasets.ASSIST09(path=data_directory / "assist09/full").log
    students, answers, questions, skills = SIZES[size]
    return kt.datasets.Simulated(
        students=students, answers=answers, questions=questions, skills=skills
    ).log


def get_cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_features(log, names):
    """Yield each of `names` with its wall time, CPU time and added memory in MB."""
    with tempfile.TemporaryDirectory() as directory:
        workload = Workload(log, Path(directory))
        for name in names:
            run_feature = FEATURES[name](workload)
            start = get_cpu_seconds()
            try:
                with measure_usage() as usage:
                    run_feature()
            except subprocess.CalledProcessError as error:
                raise SystemExit(error.stderr.decode()) from None
            added_mb = None if name.startswith("graphkt ") else usage["added_mb"]
            yield name, usage["seconds"], get_cpu_seconds() - start, added_mb


only_option = {"metavar": "PATTERN", "help": f"a regex that selects among: {', '.join(FEATURES)}"}
arguments = parse_arguments(__doc__, DEFAULT_SIZES, only=only_option)
selected_features = [name for name in FEATURES if re.search(arguments.only or "", name)]
python_features = [name for name in selected_features if not name.startswith("graphkt ")]
list(
    time_features(load_log("1k", arguments.data), python_features)
)  # so that imports are not timed in Python
table = {}
for size in arguments.jobs:
    log = load_log(size, arguments.data)
    should_skip_slow = len(log) >= LARGE_ANSWER_COUNT and not arguments.only
    names = [
        name
        for name in selected_features
        if not (should_skip_slow and re.search(SLOW_PATTERN, name))
    ]
    print(f"\n{f'{size}: {len(log):,} answers':32}{'seconds':>9}{'CPU':>9}{'MB added':>10}")
    table[size] = {}
    for name, seconds, cpu_seconds, added_mb in time_features(log, names):
        memory = "" if added_mb is None else f"{added_mb:10.0f}"
        print(f"{name:32}{seconds:9.3f}{cpu_seconds:9.3f}{memory}", flush=True)
        table[size][name] = seconds
if len(table) > 1:
    frame = pd.DataFrame(table, selected_features)
    print(f"\n{frame.to_string(na_rep='', float_format='{:.3f}'.format)}")

"""Time an epoch of QIKT and ReKT on ASSIST09 against their formulas in plain, padded torch, with
the same sizes and learning rate and about as many steps. Run on an idle machine."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from common import HERE, describe_machine, load_benchmark_split, parse_arguments, run_job

QIKT = {"work": "qikt", "dim": 64, "layers": 2, "lr": 0.003, "epochs": 1, "batch_size": 2048}
JOBS = {
    "qikt": QIKT,
    "qikt-gathered": QIKT | {"gather": True},  # the peer skips the unused outputs
    "rekt": {"work": "rekt", "dim": 64, "lr": 0.002, "epochs": 3, "batch_size": 4608},
}

sample_option = {"type": int, "help": "use only this many training answers, a fifth held out"}
arguments = parse_arguments(__doc__, JOBS, sample=sample_option)
print(describe_machine())
train, test = load_benchmark_split(arguments.data, "assist09")
if arguments.sample:
    train, test = train.sample(arguments.sample).split(0.2)
with tempfile.TemporaryDirectory() as directory:
    file = Path(directory, "answers.csv")
    columns = ["student", "question", "correct", "skills"]
    parts = {"train": train, "scored": test}
    frames = [log.to_frame(columns).assign(part=part) for part, log in parts.items()]
    pd.concat(frames).to_csv(file, index=False)
    for title in arguments.jobs:
        job = JOBS[title]
        ours = run_job(HERE / "speed_recurrent_ours.py", file, json.dumps(job))
        peer = run_job(HERE / f"peers/padded_{job['work']}.py", file, json.dumps(job))
        print(f"\n{title}: {peer['seconds'] / ours['seconds']:.1f} times as fast")
        for side, metrics in {"graphkt": ours, "peer": peer}.items():
            figures = ", ".join(f"{key} {value:.4g}" for key, value in metrics.items())
            print(f"  {side:8} {figures}", flush=True)

"""Time fits on a shared machine, live requests, long steps, and large catalogs."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, load_benchmark_split, parse_arguments, run_job

import graphkt as kt


def time_call(function, repeat_count=1):
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


@contextmanager
def run_busy_processes(process_count):
    busy_loop = "import time\nend = time.time() + 600\nwhile time.time() < end: pass"
    processes = [subprocess.Popen([sys.executable, "-c", busy_loop]) for _ in range(process_count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def time_contended_fits():
    train, _ = load_benchmark_split(arguments.data, "assist09")
    models = [
        kt.DKT(max_epochs=4, patience=4),
        kt.DKVMN(max_epochs=2),
        kt.GraphKT(members=1, max_epochs=1, refit=False),
        kt.DeepFM(max_epochs=2),
        kt.LogisticKT(),
    ]
    for model in models:
        model.fit(train.sample(20_000))
        idle = time_call(lambda model=model: model.fit(train), 3)
        with run_busy_processes(1):
            busy = time_call(lambda model=model: model.fit(train), 2)
        name = type(model).__name__
        print(f"{name:11} idle {idle:.2f} s, beside a busy process {busy:.2f} s: {busy / idle:.1f}")


def time_requests():
    """Time live requests. The fit uses the test students, which leaves 1,000 others as learners."""
    train, test = load_benchmark_split(arguments.data, "assist09")
    paths = directory / "training.csv", directory / "histories.csv"
    for log, path in zip((test, train), paths, strict=True):
        log.to_frame().to_csv(path, index=False)
    results = run_job(HERE / "serving_requests.py", *paths, directory)
    print("Seconds for 1,000 learners, and the mean size of a state")
    print(pd.Series(results).round(3).to_string())


def time_long_step():
    model = kt.GraphKT(max_epochs=1).fit(kt.datasets.Simulated().log)

    def observe_step(answer_count):
        learner = model.learner()
        for index in range(answer_count):
            learner.observe(f"q{index % 200}", index % 3 > 0, step="exam")
        learner.predict("q1")

    for answer_count in (1000, 2000):
        seconds = time_call(lambda n=answer_count: observe_step(n))
        print(f"{answer_count:,} answers in one step: {seconds:.1f} s")


def time_large_report():
    log = kt.datasets.Simulated(students=3000, skills=100_000, questions=200_000).log
    for model in (kt.BKT().fit(log), kt.LogisticKT().fit(log)):
        seconds = time_call(
            lambda model=model: kt.plot.write_report(model, log, directory / "r.html")
        )
        print(f"a report on 100,000 skills, {type(model).__name__}: {seconds:.1f} s", flush=True)


def time_adding_questions():
    model = kt.BKT().fit(kt.datasets.Simulated().log)
    questions = pd.DataFrame({"question": np.arange(1_000_000), "skills": "skill1;skill2"})
    seconds = time_call(lambda: model.add_questions(questions).save(directory / "model"))
    size_mb = (directory / "model").stat().st_size / 1e6
    print(f"adding a million questions, and saving: {seconds:.1f} s, {size_mb:.0f} MB")
    print(f"loading them: {time_call(lambda: kt.load(directory / 'model')):.1f} s")


JOBS = {
    "shared_machine": time_contended_fits,
    "requests": time_requests,
    "long_step": time_long_step,
    "large_report": time_large_report,
    "many_questions": time_adding_questions,
}
arguments = parse_arguments(__doc__, JOBS)
with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    for job in arguments.jobs:
        JOBS[job]()

"""Check or measure a GPU within eight minutes, from a bare checkout. The stages `tests` and
`checks` test correctness, and need pytest and pytest-xdist. The stages `accuracy`, `epochs` and
`fits` measure on real data, and are the default with --data. Run on an idle machine."""

import argparse
import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gpu_check.jobs import select_jobs
from gpu_check.measurements import TIME_FRACTIONS, Measurements, Recorder
from gpu_check.stages import ROOT, STAGES, build_environment, run_stage, run_until
from gpu_check.summary import format_summary, has_passed, read_log_tail

DEFAULT_TIMEOUT = 470
STARTUP_TIME_FRACTION = 0.4  # the first import of torch can be slow on a cold disk


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = [*STAGES, *TIME_FRACTIONS]
    add("stages", nargs="*", help=f"some of: {', '.join(names)}")
    add("--data", type=parse_directory, help="the directory that GRAPHKT_TEST_DATA names")
    add("--peers", type=parse_directory, help="see install_peers.sh; by default, import pykt")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu uses a mock GPU")
    add("--out", type=Path, help="a directory for the summary, the rows and the full output")
    add(
        "--seconds",
        type=parse_positive_int,
        default=DEFAULT_TIMEOUT,
        help="the limit for all stages together",
    )
    add("--workers", type=parse_positive_int, help="by default as many as cores and memory allow")
    add("--seeds", type=parse_positive_int, default=1, help="of each fit in the stage accuracy")
    add("--no-warm-up", action="store_true", help="if kernels are cached; skips kernel counts too")
    add("-k", metavar="EXPRESSION", help="only the tests and rows that match, as in pytest")
    arguments = parser.parse_args()
    arguments.stages = arguments.stages or list(TIME_FRACTIONS if arguments.data else STAGES)
    if unknown_stages := set(arguments.stages) - set(names):
        parser.error(f"unknown stage {min(unknown_stages)!r}; choose from {', '.join(names)}")
    if arguments.peers and not (arguments.peers / "pykt/bin/python").exists():
        parser.error(f"--peers {arguments.peers} has no pykt/bin/python")
    try:
        arguments.jobs = select_jobs(arguments.stages, arguments.k, arguments.seeds)
    except (SyntaxError, TypeError):
        parser.error(f"-k {arguments.k!r} is not a valid expression")
    if data_stages := set(arguments.stages) & set(TIME_FRACTIONS):
        if not arguments.data:
            parser.error(f"the stage {min(data_stages)} needs --data")
        if not arguments.jobs:
            parser.error(f"-k {arguments.k!r} matches no row")
    return arguments


def parse_directory(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text).resolve()


def parse_positive_int(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run_stages(arguments, temp_directory, output_directory):
    """Run the selected stages. Return the summary and whether all of them passed."""
    start = time.monotonic()
    deadline = start + arguments.seconds
    variables = build_environment(temp_directory)
    variables["GPU_CHECK_DATA"] = str(arguments.data)
    variables["GPU_CHECK_EXPORT"] = str(temp_directory / "assist09.csv")

    machine_path, log_path = temp_directory / "machine.json", output_directory / "machine.log"
    command = [
        sys.executable,
        ROOT / "benchmarks/gpu_check/machine.py",
        arguments.device,
        machine_path,
    ]
    exit_code = run_until(
        start + STARTUP_TIME_FRACTION * arguments.seconds, command, variables, log_path
    )
    if exit_code != 0:
        reason = "Importing torch timed out" if exit_code is None else read_log_tail(log_path)
        return f"{reason}\n\nFAILED: nothing was checked", False
    machine = json.loads(machine_path.read_text("utf-8"))
    print(machine["description"], flush=True)

    options = ["-p", "mock_gpu"] if arguments.device == "cpu" else []
    worker_count = arguments.workers or machine["workers"]
    recorder, results = Recorder(output_directory), []
    with closing(Measurements(arguments, variables, worker_count, recorder)) as measurements:
        fractions = {
            name: stage.time_fraction for name, stage in STAGES.items() if name in arguments.stages
        }
        fractions |= {name: TIME_FRACTIONS[name] for name in measurements.stages}
        for name in list(fractions):
            # A stage's unused time is divided among the remaining stages.
            seconds = (deadline - time.monotonic()) / sum(fractions.values()) * fractions.pop(name)
            title = "accuracy and warm-up" if name == "accuracy" else name
            print(f"{title}: up to {seconds:.0f} s", flush=True)
            if name in STAGES:
                pytest_options = [*options, *STAGES[name].build_options(worker_count, arguments.k)]
                results.append(
                    run_stage(
                        name, pytest_options, seconds, variables, temp_directory, output_directory
                    )
                )
            else:
                measurements.run_stage(name, time.monotonic() + seconds)
    text = format_summary(
        machine["description"], results, recorder.records, time.monotonic() - start
    )
    return text, has_passed(results, recorder.records)


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        output_directory = (arguments.out or Path(temp_directory)).resolve()
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            sys.exit(f"--out must be a writable directory: {error}")
        text, is_ok = run_stages(arguments, Path(temp_directory), output_directory)
        (output_directory / "summary.txt").write_text(text + "\n", "utf-8")
        print(f"\n{text}", flush=True)
    sys.exit(0 if is_ok else 1)


if __name__ == "__main__":
    main()

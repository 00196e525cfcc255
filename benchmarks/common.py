"""Shared by the benchmarks: argument parsing, data export and jobs in subprocesses."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

import graphkt as kt
from graphkt.datasets.benchmark_logs import load_benchmark_split

HERE = Path(__file__).parent
# The environment variables that restrict each library to an instruction set. Read once, on import.
INSTRUCTION_SETS = {
    "native": {},
    "avx2": {
        "NUMBA_CPU_NAME": "x86-64-v3",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        # NumPy 2.4's names, then those of older NumPy versions.
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR "
        "AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL",
    },
}


def parse_arguments(description, jobs, **options):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that GRAPHKT_TEST_DATA names")
    parser.add_argument("jobs", nargs="*", default=list(jobs), help=f"some of: {', '.join(jobs)}")
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="see install_peers.sh")
    parser.add_argument(
        "--isa", choices=INSTRUCTION_SETS, default="native", help="applies to graphkt and peers"
    )
    for name, keywords in options.items():
        parser.add_argument(f"--{name}", **keywords)
    kt.set_verbose(False)
    arguments = parser.parse_args()
    restrict_instruction_set(arguments.isa)
    return arguments


def restrict_instruction_set(instruction_set):
    """Re-execute this program with the variables of `instruction_set`, unless they are set."""
    variables = INSTRUCTION_SETS[instruction_set]
    if not variables.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)


def describe_machine():
    """Return the thread count and the instruction sets of torch and of graphkt's kernels."""
    import torch

    from graphkt.nn.kernels import simd

    return (
        f"{torch.get_num_threads()} threads; torch on {torch.backends.cpu.get_cpu_capability()}, "
        f"our kernels {'with' if simd.HAS_AVX512 else 'without'} AVX-512"
    )


def export_split(data_directory, name, file):
    """Write the training, validation and test splits of dataset `name` to one CSV, for peers."""
    train, test = load_benchmark_split(data_directory, name)
    export_parts(*train.split(0.1), test, file)


def export_parts(train, valid, test, file):
    parts = {"train": train, "valid": valid, "test": test}
    columns = ["student", "question", "correct", "skills"]
    pd.concat(log.to_frame(columns).assign(part=part) for part, log in parts.items()).to_csv(
        file, index=False
    )


def run_job(*command, python=sys.executable):
    """Run `command` with `python`, and parse the last line of its output as JSON."""
    run = subprocess.run([python, *map(str, command)], capture_output=True, text=True, check=False)
    if run.returncode:
        raise SystemExit(run.stderr[-3000:])
    return json.loads(run.stdout.splitlines()[-1])

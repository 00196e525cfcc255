"""Times each custom layer or optimizer against torch's equivalent, in isolation and in a fit."""

import subprocess
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
from common import describe_machine, load_benchmark_split, parse_arguments
from scipy import sparse

import graphkt as kt
from graphkt.nn.kernels.pairwise_bce import compute_pairwise_bce
from graphkt.nn.layers import Dropout
from graphkt.training.adam import Adam


def create_torch_adam(network, lr, weight_decay, decoupled, sparse):
    optimizer_class = torch.optim.AdamW if decoupled else torch.optim.Adam
    return optimizer_class(network.parameters(), lr, weight_decay=weight_decay, fused=True)


# By component: the patch that selects torch's implementation.
TORCH_PATCHES = {
    "adam": ("graphkt.training.schedule.Adam", create_torch_adam),
    "dropout": ("graphkt.nn.layers.Dropout.forward", torch.nn.Dropout.forward),
    "pairs": ("graphkt.nn.kernels.simd.can_run_compiled", lambda *_: False),
    "lstm": ("graphkt.nn.kernels.simd.can_run_compiled", lambda *_: False),
    "pooling": ("graphkt.nn.fm.can_run_compiled", lambda *_: False),
}
# By component: the model whose fit is timed. The default is DKT.
MODELS = {
    "dropout": kt.DKT(hidden_layer=True, max_epochs=3),
    "pairs": kt.PEBG(),
    "pooling": kt.DeepFM(max_epochs=2),
}
SMALL_FIT_SCRIPT = """
import sys, graphkt as kt, graphkt.training.schedule as schedule, torch, pandas as pd
if sys.argv[1] == "torch":
    schedule.Adam = lambda network, lr, *_: torch.optim.AdamW(network.parameters(), lr, fused=True)
frame = pd.DataFrame(dict(student=range(1000), question=range(1000), correct=[0, 1] * 500)) % 40
kt.DKT(max_epochs=3).fit(kt.read_log(frame, repeats="attempts"))
"""


def measure_min_seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def build_step(component, is_ours):
    """Return a function that runs one step of `component` on a batch of the default size."""
    if component == "adam":
        head = kt.nn.DKTHead(64, 64)
        for parameter in head.parameters():
            parameter.grad = torch.ones_like(parameter)
        return (Adam if is_ours else create_torch_adam)(head, 0.001, 0.05, True, False).step
    if component == "dropout":
        x = torch.randn(2048, 64, requires_grad=True)
        return lambda: Dropout(0.2)(x).sum().backward()
    if component == "pairs":
        x, targets = torch.randn(256, 64, requires_grad=True), torch.eye(256)
        return lambda: compute_pairwise_bce(x, None, targets, 1.0).backward()
    if component == "lstm":
        sequences = kt.nn.Sequences.from_lengths([64] * 32)
        head, x, answers = kt.nn.DKTHead(64, 64), torch.randn(2048, 64), torch.rand(2048, 1).round()
        if is_ours:
            return lambda: head(x, answers, sequences)[0].sum().backward()
        lstm, padded = torch.nn.LSTM(128, 64), torch.randn(64, 32, 128)  # torch's best case
        return lambda: lstm(padded)[0].sum().backward()
    machine = kt.nn.FactorizationMachine([1000] * 9, 10)
    columns = np.random.default_rng(0).integers(0, 1000, (1024, 9)) + 1000 * np.arange(9)
    csr_arrays = np.ones(columns.size, np.float32), columns.ravel(), np.arange(1025) * 9
    x = sparse.csr_array(csr_arrays, (1024, 9000))
    return lambda: machine(x).sum().backward()


def run_small_fit(implementation):
    subprocess.run(
        [sys.executable, "-c", SMALL_FIT_SCRIPT, implementation], check=True, capture_output=True
    )


arguments = parse_arguments(__doc__, TORCH_PATCHES)
print(describe_machine())
train, _ = load_benchmark_split(arguments.data, "assist09")
kt.DKT(max_epochs=3).fit(train)  # so that the first timing excludes the warm-up
for component in arguments.jobs:
    model = MODELS.get(component, kt.DKT(max_epochs=3))
    for implementation in ("ours", "torch"):
        with ExitStack() as stack:
            if implementation == "torch":
                stack.enter_context(patch(*TORCH_PATCHES[component]))
            step = measure_min_seconds(build_step(component, implementation == "ours"), 50)
            fit = measure_min_seconds(lambda model=model: model.fit(train), 4)
        line = (
            f"{component:8} {implementation:6} alone {step * 1000:.3f} ms, in {model} {fit:.2f} s"
        )
        if component == "adam":
            process = measure_min_seconds(
                lambda implementation=implementation: run_small_fit(implementation), 2
            )
            line += f", a process with a small fit {process:.2f} s"
        print(line, flush=True)

"""Test cases of each Triton kernel and its reference. The script runs them in the interpreter."""

from functools import partial

import numpy as np
import torch

from graphkt.nn.kernels import attention, lstm, matmul_triton, memory, rekt_scan, verification
from graphkt.nn.kernels.attention_torch import RelationBias, Weighting, compute_attention_torch
from graphkt.nn.kernels.attention_triton import compute_attention_triton
from graphkt.nn.kernels.lstm_torch import scan_lstm_torch
from graphkt.nn.kernels.lstm_triton import scan_lstm_triton
from graphkt.nn.kernels.memory_triton import scan_memory_triton
from graphkt.nn.sequences import SequenceLayout, StaticSequences
from graphkt.nn.static_packed_context import StaticPackedContext


def build_padded_case(name, draw):
    """Return a case of the kernel `name` with nine rows, of which the last three are padding."""

    def create_sequences(device):
        arrays = [0, 4, 6, 6, 6], [0, 1, 1, 3, 4, 5, 6, 7, 8], [0, 0, 0, 0, 1, 1, 3, 3, 3]
        layout = SequenceLayout(*(torch.tensor(values, device=device) for values in arrays))
        return StaticSequences(layout, max_length=5, has_steps=True, carried_count=2)

    def bind_scan(function):
        def run_scan(*inputs):
            output, last_state = function(
                *inputs[:-1], create_sequences(inputs[0].device), inputs[-1]
            )
            return output[:6], last_state

        return run_scan

    def bind_attention(function):
        def run_attention(*inputs):
            device = inputs[0].device
            line = StaticPackedContext(
                create_sequences(device), torch.tensor([9, 2, 0, 0]).to(device), 3
            )
            weighting = Weighting(itself=True, decay=True)
            if len(inputs) == 4:
                return [function(*inputs, line, weighting)]
            masks = torch.arange(27, dtype=torch.int32, device=device).view(9, 3) % 4
            return [function(*inputs[:4], line, weighting, RelationBias(masks, inputs[4]))]

        return run_attention

    if name == "lstm":
        inputs = draw(9, 20), draw(5, 20), draw(4, 10)
        return bind_scan(scan_lstm_triton), bind_scan(scan_lstm_torch), inputs
    if name == "memory":
        inputs = draw(9, 3), draw(9, 5), draw(9, 5), draw(4, 3, 5)
        return bind_scan(scan_memory_triton), bind_scan(memory.scan_memory_torch), inputs
    inputs = draw(9, 12), draw(15, 12), draw(15, 12), draw(2).abs()
    if name == "relations":
        inputs = *inputs, draw(2, 2)
    return bind_attention(compute_attention_triton), bind_attention(compute_attention_torch), inputs


# The widths cover each way to multiply: in float32, in 16 bits, and in chunks.
CASES = {
    **{f"lstm-{width}": partial(lstm.build_case, width) for width in (21, 100, 130)},
    **{f"forgetting-{width}": partial(rekt_scan.build_case, width) for width in (5, 100, 130)},
    "memory": partial(memory.build_case, 3, 40),
    "attention-alibi": partial(attention.build_case, 12, 2, Weighting()),
    "attention-itself": partial(attention.build_case, 12, 2, Weighting(itself=True)),
    "attention-decay": partial(attention.build_case, 40, 1, Weighting(decay=True)),
    "attention-top": partial(attention.build_case, 12, 2, Weighting(top=3)),
    "attention-all": partial(attention.build_case, 12, 2, Weighting(True, True, 2)),
    "attention-relations": partial(attention.build_case, 12, 2, Weighting(), relation_count=3),
    **{
        f"padded-{name}": partial(build_padded_case, name)
        for name in ("lstm", "memory", "attention", "relations")
    },
}


def measure_error(name, device):
    """Return the largest relative error of any output or gradient of the case `name`."""
    rng = np.random.default_rng(1)
    kernel, reference, inputs = CASES[name](lambda *shape: torch.tensor(rng.uniform(-1, 1, shape)))
    actual = verification.differentiate(kernel, [x.float().to(device) for x in inputs])
    pairs = zip(actual, verification.differentiate(reference, inputs), strict=True)
    return max(verification.get_relative_error(a.cpu(), b) for a, b in pairs)


def get_tolerance(name):
    return 1e-2 if name.endswith("-100") else 1e-4


if __name__ == "__main__":
    choose_tiling = matmul_triton.choose_tiling
    # The interpreter has no arithmetic for bfloat16.
    matmul_triton.choose_tiling = lambda row_count, column_count, _, *others, **options: (
        choose_tiling(row_count, column_count, torch.float16, *others, **options)
    )
    print([name for name in CASES if not measure_error(name, "cpu") < get_tolerance(name)])

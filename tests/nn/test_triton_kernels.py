"""The Triton kernels: in the interpreter, compiled for two GPUs, and on one where there is one."""

import numpy as np
import pytest
import torch
from mock_gpu import use_mock_gpu

from graphkt import nn
from graphkt.nn.kernels import lstm_torch, verification

triton = pytest.importorskip("triton")

import triton_cases  # noqa: E402

from graphkt.nn.kernels import lstm_triton  # noqa: E402

pytestmark = pytest.mark.slow

TRITON_TYPES = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}
COMPILED_CASES = [
    "lstm-21",
    "lstm-100",
    "forgetting-130",
    "memory",
    "attention-alibi",
    "attention-all",
    "attention-relations",
]


def test_kernels_equal_their_references_in_the_interpreter(python):
    assert python(triton_cases.__file__, TRITON_INTERPRET="1").stdout == "[]\n"


@pytest.mark.gpu(hardware=True)
@pytest.mark.parametrize("name", triton_cases.CASES)
def test_kernel_equals_its_reference_on_a_gpu(name):
    assert triton_cases.measure_error(name, "cuda") < triton_cases.get_tolerance(name)


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize("name", COMPILED_CASES)
def test_kernel_compiles_forward_and_backward(monkeypatch, name, capability):
    from triton.backends.compiler import GPUTarget

    compiled = {}

    def compile_without_launch(kernel, *arguments, grid, warmup, num_warps, **keywords):
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        constants = {key: value for key, value in values.items() if key.isupper()}
        signature = {
            key: "constexpr"
            if key in constants
            else TRITON_TYPES[getattr(value, "dtype", type(value))]
            for key, value in values.items()
        }
        source = triton.compiler.ASTSource(kernel, signature, constants)
        target = GPUTarget("cuda", capability, 32)
        compiled[kernel.__name__] = triton.compile(source, target, {"num_warps": num_warps})

    monkeypatch.setattr(triton.JITFunction, "run", compile_without_launch)
    kernel, _, inputs = triton_cases.CASES[name](lambda *shape: torch.zeros(shape))
    verification.differentiate(kernel, inputs)
    assert list(compiled) == ["_forward", "_backward"]
    for binary in compiled.values():
        assert binary.asm["cubin"] and binary.metadata.shared <= SHARED_BYTES[capability]


def scale_gradient(gates, *others):
    return lstm_torch.scan_lstm_torch(2 * gates - gates.detach(), *others)


def raise_error(*_):
    raise RuntimeError("no C compiler")


@pytest.mark.parametrize(
    ("kernel", "expected_reason"),
    [
        (lstm_torch.scan_lstm_torch, None),
        (scale_gradient, "differs from the reference by a relative error of 1"),
        (raise_error, "failed: RuntimeError('no C compiler')"),
    ],
)
def test_faulty_kernel_is_replaced_by_plain_torch(monkeypatch, capsys, kernel, expected_reason):
    calls, find_failure = [], verification.find_failure
    monkeypatch.setattr(lstm_triton, "scan_lstm_triton", lambda *x: calls.append(1) or kernel(*x))
    inputs = torch.randn(5, 12), torch.randn(3, 12), torch.randn(2, 6)
    sequences = nn.Sequences.from_lengths([3, 2])
    expected = nn.lstm_scan(*inputs[:2], sequences, inputs[2])[0]
    with use_mock_gpu(), monkeypatch.context() as patch:
        patch.setattr(verification, "find_failure", find_failure)
        gates, weight, state = (x.to("cuda") for x in inputs)
        for _ in range(3):
            actual = nn.lstm_scan(gates, weight, sequences, state)[0].cpu()
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert len(calls) == (1 if expected_reason else 4)  # the check runs once
    prefix = "lstm_scan runs in plain torch, since its Triton kernel"
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith(prefix)]
    assert lines == ([f"{prefix} {expected_reason}"] if expected_reason else [])

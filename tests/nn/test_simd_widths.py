"""Runs the kernels' tests at AVX2's vector width, on a processor that defaults to AVX-512."""

from pathlib import Path

import pytest

from graphkt.nn.kernels import simd

TEST_DIRECTORY = Path(__file__).parent
TEST_IDS = [
    "test_simd.py",
    "test_layers.py",
    "test_scans.py::test_lstm_scan_equals_torch_lstm",
    "test_scans.py::test_memory_scan_equals_plain_torch",
    "test_scans.py::test_memory_scan_accepts_indexed_tables",
    "test_attention_kernel.py",
    "../models/test_recurrent_models.py::test_fused_rekt_scan_matches_torch",
]
SCRIPT = """
import sys, pytest
from graphkt.utils.threads import get_process_state
from graphkt.nn.kernels import simd
assert simd.WIDTH == 16
# The shards then run serially, which halves the code to compile.
get_process_state().kernel_pool_lock.acquire()
sys.exit(pytest.main(["-q", "-m", "not gpu", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not simd.HAS_AVX512, reason="the kernels are at their narrow width already")
def test_kernels_pass_on_avx2(python):
    test_paths = [str(TEST_DIRECTORY / test_id) for test_id in TEST_IDS]
    avx2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert " passed" in python("-c", SCRIPT, *test_paths, **avx2).stdout

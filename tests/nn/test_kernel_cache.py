"""The disk cache of compiled functions, after an edit of a file that they depend on."""

import json

import pytest

pytestmark = pytest.mark.slow

# Each of these modules is edited between two runs: VALUE is 1, and then 20.
DEPENDENCIES = {
    "direct": "@numba.njit\ndef get_direct(): return VALUE",
    "attribute": "@numba.njit(inline='always')\ndef get_value(): return VALUE",
    "leaf": "@register_jitable\ndef get_leaf(): return VALUE",
    "constants": "LIMIT = VALUE",
    "emitter": "def emit(context, builder, *_): return context.get_constant(numba.int64, VALUE)",
}
IMPORTS = "import numba\nfrom numba.extending import intrinsic, register_jitable\n"
MIDDLE = """
from sample import emitter
from sample.leaf import get_leaf

@numba.njit
def get_indirect(): return get_leaf()

@intrinsic
def get_emitted(_): return numba.int64(), lambda *arguments: emitter.emit(*arguments)
"""
KERNELS = """
from graphkt.utils.jit import compiled
from sample import attribute, middle
from sample.constants import LIMIT
from sample.direct import get_direct

@compiled()
def call_direct(): return get_direct()
@compiled()
def call_attribute(): return attribute.get_value()
@compiled()
def call_indirect(): return middle.get_indirect()
@compiled()
def call_intrinsic(): return middle.get_emitted()
@compiled()
def read_constant(): return LIMIT
@compiled()
def call_nothing(): return 7

KERNELS = [call_direct, call_attribute, call_indirect, call_intrinsic, read_constant, call_nothing]
"""
SCRIPT = """
import json
from sample.kernels import KERNELS
print(json.dumps([[f() for f in KERNELS], [len(f.stats.cache_hits) for f in KERNELS]]))
"""


def test_cache_is_invalidated_only_by_edits_of_dependencies(python, tmp_path):
    package = tmp_path / "sample"
    package.mkdir()
    for name, source in {"__init__": "", "middle": IMPORTS + MIDDLE, "kernels": KERNELS}.items():
        (package / f"{name}.py").write_text(source)

    def run_kernels(value):
        for name, source in DEPENDENCIES.items():
            (package / f"{name}.py").write_text(IMPORTS + source.replace("VALUE", str(value)))
        return json.loads(python("-c", SCRIPT, NUMBA_CACHE_DIR=str(tmp_path / "cache")).stdout)

    assert run_kernels(1) == [[1, 1, 1, 1, 1, 7], [0, 0, 0, 0, 0, 0]]
    assert run_kernels(20) == [[20, 20, 20, 20, 20, 7], [0, 0, 0, 0, 0, 1]]
    assert run_kernels(20) == [[20, 20, 20, 20, 20, 7], [1, 1, 1, 1, 1, 1]]


def test_cache_index_that_names_a_renamed_class_is_discarded(python, tmp_path):
    source = (
        "from collections import namedtuple\nfrom graphkt.utils.jit import compiled\n"
        "NAME = namedtuple('NAME', 'value')\n@compiled()\ndef read(record): return record.value\n"
        "print(read(NAME(3)))"
    )
    for name in ("Before", "Afterwards"):
        (tmp_path / "sample.py").write_text(source.replace("NAME", name))
        process = python("-c", "import sample", NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        assert process.stdout == "3\n"

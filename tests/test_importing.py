import gc

import pytest

import graphkt as kt
from graphkt.utils.imports import import_module


@pytest.mark.parametrize("is_enabled", [False, True])
def test_import_module_restores_gc_state_after_failure(is_enabled):
    if not is_enabled:
        gc.disable()
    try:
        assert import_module("graphkt.version").__name__ == "graphkt.version"
        with pytest.raises(ModuleNotFoundError):
            import_module("graphkt.nothing")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_exports_include_every_registered_estimator():
    assert kt.models.MODULE_BY_CLASS_NAME.keys() <= set(kt.__all__)

"""Faster imports of modules that load torch and other large libraries."""

import gc
import importlib
from types import ModuleType


def import_module(name: str) -> ModuleType:
    """Import the module `name` with the garbage collector disabled.

    The collector would scan the new objects repeatedly, for a third of the import time.
    """
    if not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.enable()

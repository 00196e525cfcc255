"""Importing a user's own models, which the command line names as `module:attribute`."""

import inspect
import operator
import sys
from pathlib import Path
from types import ModuleType

import graphkt as kt
from graphkt.arguments import format_suggestion, require
from graphkt.errors import SettingError
from graphkt.utils.imports import import_module


def import_user_module(name: str) -> ModuleType:
    """Import the module `name`. The working directory is searched first, as by `python -m`."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise SettingError(f"expected a module's name, such as mine for mine.py, not {name!r}")
    if (directory := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, directory)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # an import inside the module failed
            raise
        raise SettingError(
            f"there is no module {name!r} in {directory} or among the installed packages. "
            "Name it as an import does: mine for mine.py."
        ) from None


def create_user_model(name: str) -> "kt.Model":
    """Return an unfitted model for `module:attribute`, which is a model, its class or a factory."""
    from sklearn.base import clone

    module_name, _, attribute = name.partition(":")
    module = import_user_module(module_name)
    try:
        value = operator.attrgetter(attribute)(module)
    except AttributeError:
        suggestion = format_suggestion(attribute, (key for key in vars(module) if key[0] != "_"))
        raise SettingError(f"{module!r} has no attribute {attribute!r}{suggestion}") from None
    if callable(value) and not isinstance(value, kt.Model):
        try:
            inspect.signature(value).bind()
        except TypeError as error:
            raise SettingError(f"{name} must be callable without arguments: {error}") from None
        value = value()
    require(name, value, kt.Model)
    model: kt.Model = clone(value)
    return model

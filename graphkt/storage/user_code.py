"""A user's class or function in a file: stored by name only, so that loading runs no code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from graphkt.errors import StoredFileError
from graphkt.storage.serialization import storable
from graphkt.storage.tree import Record, Tree, map_records

Code = Callable[..., object]
Modules = Code | Sequence[Code] | Mapping[str, Code] | None


@storable("UserCode", 1, "name needed")
@dataclass(frozen=True)
class UserCode:
    """A placeholder for the code, until `kt.load(path, modules=...)` supplies it."""

    name: str
    needed: bool = False  # True if prediction needs it, False if only a new fit does

    def __call__(self, *_: object) -> NoReturn:
        form = "the class or function" if self.needed else "the transform, built as it was,"
        raise StoredFileError(
            f"the model was made with your {self.name}, which a file cannot hold: pass {form} "
            "to kt.load(path, modules=[...])"
        )


def insert_user_code(tree: Tree, modules: Modules) -> Tree:
    """Return `tree` with each `UserCode` record replaced by its code from `modules`."""
    if isinstance(modules, Mapping):
        by_name = {get_code_name(code): code for code in modules.values()} | dict(modules)
    else:
        code_objects = [modules] if callable(modules) else modules or ()
        by_name = {get_code_name(code): code for code in code_objects}
    unique_objects = list({id(code): code for code in by_name.values()}.values())

    def resolve_record(record: Record) -> Tree:
        if record.tag != "UserCode":
            return record
        code = UserCode(**record.keys)
        supplied = by_name.get(code.name)
        if code.needed:
            return supplied or (unique_objects[0] if len(unique_objects) == 1 else code())
        is_ambiguous = code.name == "<lambda>"  # it may be the module
        is_transform = not (supplied is None or isinstance(supplied, type) or is_ambiguous)
        return supplied if is_transform else record

    return map_records(tree, resolve_record)


def get_code_name(code: object) -> str:
    if isinstance(code, UserCode):
        return code.name
    code = getattr(code, "func", code)  # of a functools.partial
    return str(getattr(code, "__name__", type(code).__name__))

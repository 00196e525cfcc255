"""Write docs/reference.md from graphkt's docstrings: `python docs/build_reference.py`.

Signatures are read from the source, so the page is the same under every version of Python.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import graphkt as kt
from graphkt.base.predictor import Predictor
from graphkt.data import Catalog, IndexedQuestions
from graphkt.nn.heads.base import Targets
from graphkt.nn.question_ids import QuestionIds
from graphkt.sequential.inspection import InspectionMixin
from graphkt.sequential.network import Network, StudentBatch

PAGE = Path(__file__).with_name("reference.md")
WIDTH = 100
DOCSTRING_ONLY = {"models", "storage"}
# Classes that methods return, or that a user's code is given. The last two have no public method.
PASSED_CLASSES = (Network, QuestionIds, StudentBatch, Targets, Catalog, IndexedQuestions)
LOG_INTERNALS = {
    "from_single_steps",
    "iter_blocks",
    "in_catalog",
    "select_rows",
    "permute_students",
    "take",
    "with_history",
}
# Ruff formats code in Markdown too, which would make the page differ from the docstrings.
INTRODUCTION = """<!-- fmt:off -->
# API reference

Every public name, after `import graphkt as kt`. An inherited method is listed at its base class.
The [glossary](glossary.md) explains the words, and [the last section](#types) types like `Count`.
`python docs/build_reference.py` writes this page from the docstrings, so edit those."""


def is_graphkt_object(value: object) -> bool:
    return getattr(value, "__module__", "").startswith("graphkt.")


def get_public_members(module: ModuleType) -> dict[str, object]:
    """Return the members in `__all__`, or else the classes and functions that `module` defines."""
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in sorted(names, key=str.lower)}


def iter_sections() -> Iterator[tuple[str, ModuleType, dict[str, object]]]:
    """Yield the title, the module and the members by full name, of `kt` and its public modules."""
    exports = get_public_members(kt)
    modules = {name: value for name, value in exports.items() if inspect.ismodule(value)}
    yield "kt", kt, {f"kt.{name}": exports[name] for name in exports if name not in modules}
    for title, module in modules.items():
        members = {} if title in DOCSTRING_ONLY else get_public_members(module)
        yield f"kt.{title}", module, {f"kt.{title}.{name}": members[name] for name in members}


@cache
def parse_file(file: Path) -> tuple[str, ast.Module]:
    source = file.read_text("utf-8")
    return source, ast.parse(source)


def find_definition(value: Callable) -> tuple[str, ast.ClassDef | ast.FunctionDef]:
    """Return the source of the file that defines `value`, and its AST node."""
    source, tree = parse_file(Path(inspect.getmodule(value).__file__))
    return source, {getattr(node, "name", None): node for node in tree.body}[value.__name__]


def format_node(source: str, node: ast.AST) -> str:
    """Return the source text of `node` on one line."""
    text = " ".join(ast.get_source_segment(source, node).split())
    return re.sub(r"(?<=[\[(]) |,? (?=[\])])", "", text)


def format_parameter(source: str, argument: ast.arg, default: ast.expr | None) -> str:
    return format_node(source, argument) + (f" = {format_node(source, default)}" if default else "")


def format_signature(name: str, source: str, function: ast.FunctionDef) -> str:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parts = [format_parameter(source, *pair) for pair in zip(positional, defaults, strict=True)]
    if arguments.posonlyargs:
        parts.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg:
        parts.append("*" + format_node(source, arguments.vararg))
    elif arguments.kwonlyargs:
        parts.append("*")
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    parts += [format_parameter(source, *pair) for pair in keywords]
    if arguments.kwarg:
        parts.append("**" + format_node(source, arguments.kwarg))
    parts = [part for part in parts if part not in ("self", "cls")]
    has_result = function.returns and function.name != "__init__"
    result = f" -> {format_node(source, function.returns)}" if has_result else ""
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return format_code_block(name + result.replace(" ->", ":", 1), "text")
    text = f"{name}({', '.join(parts)}){result}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result}"])
    return format_code_block(text, "text")


def format_code_block(code: str, language: str = "py") -> str:
    """Fence `code`. `language` is never `python`, since the tests run such blocks."""
    return f"```{language}\n{code.strip()}\n```"


def render_docstring(docstring: str | None) -> Iterator[str]:
    """Yield Markdown paragraphs, with sections such as `Args:` as lists and examples as code."""
    for block in filter(None, re.split(r"\n\n+(?=\S)", docstring or "")):
        title, _, rest = block.partition("\n")
        body = textwrap.dedent(rest)
        if title in ("Example:", "Examples:"):
            yield from (title, format_code_block(body))
        elif re.fullmatch(r"[A-Z]\w+:", title) and re.match(r"[\w*]+(, \w+)*:", body):
            items = [" ".join(item.split()).partition(":") for item in re.split(r"\n(?=\S)", body)]
            yield from (title, "\n".join(f"- `{name}`:{text}" for name, _, text in items))
        elif title.startswith(">>>"):
            yield format_code_block(block, "pycon")
        else:
            prose, _, indented = block.partition("\n\n")
            yield prose
            if indented:
                yield format_code_block(textwrap.dedent(indented), "text")


def list_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__[1:] if is_graphkt_object(base)]


def render_attributes(cls: type) -> Iterator[str]:
    """Yield a list item for each annotated attribute; of an estimator, for each fitted one."""
    source, node = find_definition(cls)
    for line in node.body:
        if isinstance(line, ast.AnnAssign) and not (name := line.target.id).startswith("_"):
            comment = source.splitlines()[line.end_lineno - 1].partition("  # ")[2]
            comment = re.sub(r" *(# )?(noqa|type: ignore).*", "", comment)
            if name.endswith("_") or not hasattr(cls, "get_params"):
                item = f"- `{name}: {format_node(source, line.annotation)}`"
                yield f"{item}: {comment}" if comment else item


def render_methods(cls: type, owner: str) -> Iterator[str]:
    """Yield the public methods and properties, except overrides without a docstring."""
    source, node = find_definition(cls)
    inherited = {name for base in list_bases(cls) for name in vars(base)}
    hidden = LOG_INTERNALS if cls in kt.Log.__mro__ else set()
    if cls in PASSED_CLASSES[-2:]:
        return
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
            docstring = ast.get_docstring(method)
            if method.name not in hidden and (docstring or method.name not in inherited):
                yield f"#### `{owner}.{method.name}`"
                yield format_signature(method.name, source, method)
                yield from render_docstring(docstring)


def format_generated_signature(name: str, cls: type) -> str:
    """Return the signature that `generate_init` gives `cls`, from the source of its fields.

    The keywords that a subclass adds come before those that it inherits.
    """
    declarations, depths = {}, {}
    for depth, (source, node) in enumerate(map(find_definition, filter(is_generated, cls.__mro__))):
        for line in node.body:
            if isinstance(line, ast.AnnAssign):
                declarations.setdefault(line.target.id, format_node(source, line))
                depths[line.target.id] = depth
    parameters = inspect.signature(cls).parameters.values()
    positional = [declarations[p.name] for p in parameters if p.kind != p.KEYWORD_ONLY]
    keywords = sorted((p.name for p in parameters if p.kind == p.KEYWORD_ONLY), key=depths.get)
    source = f"def __init__({', '.join([*positional, '*', *map(declarations.get, keywords)])}): ..."
    return format_signature(name, source, ast.parse(source).body[0])


def is_generated(cls: type) -> bool:
    """Return whether `cls` itself is an estimator that declares its parameters as fields."""
    return hasattr(cls, "get_params") and "__dataclass_fields__" in vars(cls)


def render_constructor(name: str, cls: type) -> Iterator[str]:
    for owner in [cls, *list_bases(cls)]:
        if is_generated(owner):
            yield format_generated_signature(name, owner)
            return
        source, node = find_definition(owner)
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                yield format_signature(name, source, method)
                return


def format_link(name: str) -> str:
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def render_entry(name: str, value: object, names: dict[object, str]) -> Iterator[str]:
    """Yield the entry of `value`. Base classes that are not in `names` are inlined in it."""
    yield f"### `{name}`"
    if not is_graphkt_object(value) or not hasattr(value, "__name__"):  # a constant
        return
    source, node = find_definition(value)
    if isinstance(node, ast.FunctionDef):
        yield format_signature(name, source, node)
        yield from render_docstring(ast.get_docstring(node))
        return
    yield from render_constructor(name, value)
    yield from render_docstring(ast.get_docstring(node))
    if linked := [format_link(names[base]) for base in list_bases(value) if base in names]:
        yield f"Inherits from {', '.join(linked)}."
    linked_bases = [base for base in list_bases(value) if base in names]
    covered = {cls for base in linked_bases for cls in base.__mro__}
    inlined_classes = [value, *(base for base in list_bases(value) if base not in covered)]
    if items := [item for cls in reversed(inlined_classes) for item in render_attributes(cls)]:
        yield "Fitted attributes:" if hasattr(value, "get_params") else "Attributes:"
        yield "\n".join(items)
    for cls in inlined_classes:
        yield from render_methods(cls, name.removeprefix("kt."))


def find_unexported_classes(exported: list[object]) -> list[type]:
    """Return the dataclasses that functions return, and the bases shared by several classes."""
    inherited = [base for value in exported if inspect.isclass(value) for base in list_bases(value)]
    shared = [base for base in inherited if inherited.count(base) > 1]
    classes = {
        base for base in shared if any(render_attributes(base)) or any(render_methods(base, ""))
    }
    classes.update(PASSED_CLASSES)
    classes -= {Predictor, InspectionMixin}  # their members are listed under their subclasses
    returned = [f.__annotations__.get("return") for f in exported if inspect.isfunction(f)]
    classes.update(result for result in returned if is_dataclass(result))
    return sorted((cls for cls in classes if cls not in exported), key=lambda cls: cls.__name__)


def render_aliases(page: str) -> str:
    """Return the definitions of the type aliases that the signatures in `page` use,
    transitively."""
    defined = {}
    package = Path(kt.__file__).parent
    files = set(package.rglob("*.py")) - set(package.glob("cli/**/*.py"))  # its aliases are options
    for source, tree in map(parse_file, files):
        for node in tree.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                defined.setdefault(name, set()).add(f"{name} = {format_node(source, node.value)}")
    signatures = " ".join(re.findall(r"```text\n(.*?)```", page, re.S))
    lines = set()
    while True:
        words = re.findall(r"(?<![\w.])[A-Z][a-z]\w*", " ".join([signatures, *lines]))
        used = {line for word in words for line in defined.get(word, ())}
        if used == lines:
            return format_code_block("\n".join(sorted(lines)), "text")
        lines = used


def build() -> str:
    parts = list(iter_sections())
    exported = {name: value for _, _, members in parts for name, value in members.items()}
    others = {cls.__name__: cls for cls in find_unexported_classes(list(exported.values()))}
    names = {value: name for name, value in (exported | others).items() if inspect.isclass(value)}
    blocks = [INTRODUCTION, ", ".join(format_link(title) for title, _, _ in parts)]
    for title, module, members in parts:
        blocks += [f"## `{title}`", *render_docstring(inspect.getdoc(module))]
        blocks.append(", ".join(map(format_link, members)))
        for name, value in members.items():
            blocks += render_entry(name, value, names)
    blocks += ["## Base classes and results", "These are inherited, returned or passed to you."]
    for name, cls in others.items():
        blocks += render_entry(name, cls, names)
    page = "\n\n".join(filter(None, blocks))
    return f"{page}\n\n## Types\n\n{render_aliases(page)}\n"


if __name__ == "__main__":
    PAGE.write_text(build(), "utf-8", newline="\n")

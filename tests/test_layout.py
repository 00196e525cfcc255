import ast
import itertools
from pathlib import Path

import networkx as nx
import pytest

import graphkt as kt

pytestmark = pytest.mark.slow

PACKAGE = Path(kt.__file__).parent
ORDER = (
    "version errors arguments utils storage export metrics data graph log reading writing "
    "nn training solvers simulation datasets features prerequisites transforms tagging base "
    "tutoring online model embeddings sequential models pretraining evaluation slam checks plot "
    "leaderboard __init__ cli __main__"
)


def find_module_file(name):
    path = PACKAGE.joinpath(*name.split(".")[1:])
    files = (path / "__init__.py", path.with_suffix(".py"))
    return next((file for file in files if file.exists()), None)


def iter_imports(file):
    """Yield every name that `file` imports from graphkt, also lazily or for type checkers."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("graphkt"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("graphkt"))


def build_import_graph():
    graph = nx.DiGraph()
    for file in PACKAGE.rglob("*.py"):
        for name in iter_imports(file):
            graph.add_edge(
                file, find_module_file(name) or find_module_file(name.rpartition(".")[0])
            )
    return graph


def test_package_imports_only_packages_before_it():
    def get_layer_index(file):
        return ORDER.split().index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))

    edges = build_import_graph().edges
    assert len(edges) > 300
    assert [
        (file, imported)
        for file, imported in edges
        if get_layer_index(imported) > get_layer_index(file)
    ] == []


def test_imports_have_no_cycle():
    assert list(itertools.islice(nx.simple_cycles(build_import_graph()), 3)) == []


@pytest.mark.parametrize("package", ["solvers", "nn"])
def test_numerical_package_imports_neither_data_nor_log(package):
    names = {name for file in PACKAGE.glob(f"{package}/**/*.py") for name in iter_imports(file)}
    assert names
    assert not {name for name in names if name.split(".")[:2][-1] in ("data", "log")}


@pytest.mark.parametrize("name", kt.__all__)
def test_exported_name_exists(name):
    assert getattr(kt, name) is not None


def test_help_and_inspect_import_no_torch(python, tmp_path):
    (tmp_path / "a.csv").write_text("student,question,correct\na,q,1\n")
    for command in (["--help"], ["inspect", "a.csv"]):
        loaded = {
            line.split("|")[-1].strip()
            for line in python("-X", "importtime", "-m", "graphkt", *command).stderr.splitlines()
        }
        assert "typer" in loaded
        assert not loaded & {"torch", "sklearn", "numba", "pooch"}

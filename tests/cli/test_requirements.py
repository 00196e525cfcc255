import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_typer_versions_without_literal_options_are_excluded():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    requirements = map(Requirement, project["project"]["dependencies"])
    (typer,) = (requirement for requirement in requirements if requirement.name == "typer")
    assert list(typer.specifier.filter(["0.16.0", "0.18.0", "0.19.0"])) == ["0.19.0"]

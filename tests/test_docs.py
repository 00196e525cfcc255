import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from graphkt.cli import app

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("datasets/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_doc_snippets_run_and_links_resolve(page, tmp_path, slam_directory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slam_directory.rename("data_es_en")
    text, names = page.read_text("utf-8"), {"__name__": "snippet"}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            # In this process, to avoid the import time; tests/cli also covers subprocesses.
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert (program, result.exit_code) == ("graphkt", 0), result.output
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Return a function that runs an example in this process and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_main_example_reaches_expected_auc(python):
    output = python(ROOT / "examples/pebg_dkt.py", "--data", "simulated").stdout
    assert "simulated students" in output
    assert 0.7 < float(re.search(r"AUC +(\S+)", output)[1]) < 0.85


def test_custom_gnn_example_reaches_expected_auc(run_example):
    output = run_example("custom_gnn.py")
    assert 0.7 < float(re.search(r"AUC +(\S+)", output)[1]) < 0.85


def test_graph_example_writes_figure(run_example, tmp_path):
    assert "3 components" in run_example("inspect_graph.py", "--data", "simulated")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")


def test_reproduction_example_labels_leaked_scores(run_example, tmp_path):
    run_example("reproduce_pebg.py", "--simulated", "--leaked", "--runs", "1", "--out", ".")
    table = pd.read_csv(tmp_path / "table3.csv", index_col=0, dtype=str)
    assert table.iloc[:10, 1].str.endswith("leaked").all()
    assert not table.iloc[:, 0].str.contains("leaked").any()
    assert len(pd.read_csv(tmp_path / "table2.csv")) == 11
    assert (tmp_path / "figure3.png").exists()


def test_slam_example_scores_every_model(run_example, slam_directory):
    rows = run_example("slam_deepfm.py", "--data", slam_directory).splitlines()[2:]
    assert len(rows) == 7
    assert rows[-1].startswith("SLAMEnsemble")
    assert all(float(row.split()[-4]) > 0.6 for row in rows)


def test_graph_head_example_writes_table_and_figures(run_example, tmp_path):
    output = run_example("graph_head.py", "--folds", 2, "--seeds", 1, "--epochs", 2)
    assert re.search(r"hidden states: \(\d+, 32\)", output)
    table = (tmp_path / "paper/table.tex").read_text("utf-8")
    assert all(text in table for text in ("transitions", "rewired", "no graph", "DKT", r"\textbf"))
    assert len(pd.read_csv(tmp_path / "paper/by_skill.csv")) == 12
    figures = sorted(file.stem for file in tmp_path.glob("paper/*.pdf"))
    assert figures == ["predictions", "prerequisites", "training"]

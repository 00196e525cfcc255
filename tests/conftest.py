import contextlib
import gc
import logging
import os
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

# One thread each, because the tests run in parallel. Tests of threading request more.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"
# Otherwise every subprocess compiles graphkt's source again.
os.environ["PYTHONDONTWRITEBYTECODE"] = ""

import numpy as np
import pandas as pd

import graphkt as kt

# Torch and numba create many long-lived objects, which the collector would scan repeatedly.
gc.set_threshold(200_000)

REAL_DATA = os.environ.get("GRAPHKT_TEST_DATA") and Path(os.environ["GRAPHKT_TEST_DATA"]).resolve()


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not REAL_DATA:
        pytest.skip("GRAPHKT_TEST_DATA does not name a directory of real data")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path_factory, monkeypatch):
    # With `numbered=True`, each call would list all previous directories.
    home = tmp_path_factory.mktemp(f"home-{uuid.uuid4().hex}", numbered=False)
    monkeypatch.setenv("GRAPHKT_DATA", str(home / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))


@pytest.fixture(autouse=True)
def _isolate_logging(monkeypatch):
    # PyG's loaders leave a handler on the root logger, bound to the stream of an earlier test.
    monkeypatch.setattr(logging.root, "handlers", [])


@pytest.fixture(params=["mock", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    import torch
    from mock_gpu import use_mock_gpu

    if request.param == "mock" and torch.cuda.is_available():
        pytest.skip("a real CUDA device is available")
    with use_mock_gpu() if request.param == "mock" else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def real_data():
    return REAL_DATA


@pytest.fixture(scope="session")
def log():
    return kt.datasets.Simulated(students=120, questions=40, skills=6, answers=25).log


@pytest.fixture(scope="session")
def parts(log):
    return log.split(0.25)


@pytest.fixture
def python(tmp_path):
    """A function that runs a Python subprocess in `tmp_path`, and returns the completed process."""

    def run_python(*arguments, ok=True, **environment):
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | environment,
            timeout=400,
            check=False,
        )
        assert (process.returncode == 0) == ok, process.stderr
        return process

    return run_python


@pytest.fixture
def slam_directory(tmp_path):
    """A synthetic track in SLAM's format. The word "gato" is always a mistake."""
    rng, directory = np.random.default_rng(0), tmp_path / "slam"
    directory.mkdir()
    sentences = [("el", "gato"), ("el", "perro", "come"), ("la", "casa", "la")]
    for part_index, (part, exercise_count) in enumerate({"train": 12, "dev": 3, "test": 3}.items()):
        lines, key_lines = [], []
        for user in range(15):
            for exercise in range(1, exercise_count + 1):
                words = sentences[rng.integers(3)]
                time = rng.choice(["null", "-4", "7", "21"])
                lines.append('# prompt:He said: "go"')
                lines.append(
                    f"# user:u+{user}  countries:NA|CO  days:{part_index * 20 + exercise}.5  "
                    f"client:web  session:lesson  format:listen  time:{time}"
                )
                for index, word in enumerate(words, 1):
                    token, label = (
                        f"{part[:2]}/{user:05d}{exercise:02d}{index:02d}",
                        int(word == "gato" or rng.random() < 0.1),
                    )
                    tags = (
                        "DET  Gender=Masc|fPOS=DET++  det  2"
                        if index == 1
                        else "NOUN   Number=Sing|fPOS=NOUN++  ROOT  0"
                    )
                    lines.append(
                        f"{token}  {word}   {tags}" + (f"  {label}" if part == "train" else "")
                    )
                    key_lines.append(f"{token} {label}\n")
                lines.append("")
        (directory / f"es_en.slam.20190204.{part}").write_text("\n".join(lines))
        if part != "train":
            (directory / f"es_en.slam.20190204.{part}.key").write_text("".join(key_lines))
    return directory


@pytest.fixture(scope="session")
def planted():
    """A function that simulates each student's answer to each question with a 2PL IRT model."""

    def simulate_answers(students, questions, seed=0):
        rng = np.random.default_rng(seed)
        names = [f"q{index}" for index in range(questions)]
        difficulty = np.linspace(-1.5, 1.5, questions)
        discrimination = np.random.default_rng(0).uniform(0.8, 2, questions)
        ability = pd.Series(rng.normal(size=students)).rename(f"s{seed}-{{}}".format)
        logits = discrimination * (ability.to_numpy()[:, None] - difficulty)
        answers = {
            "student": ability.index.repeat(questions),
            "question": names * students,
            "skills": [f"skill{index % 4}" for index in range(questions)] * students,
            "correct": (rng.logistic(size=logits.shape) < logits).ravel().astype(int),
        }
        truth = pd.DataFrame({"difficulty": difficulty, "discrimination": discrimination}, names)
        return SimpleNamespace(frame=pd.DataFrame(answers), questions=truth, ability=ability)

    return simulate_answers

"""The real logs that the benchmarks and the leaderboard use, each with fixed test students."""

from functools import reduce
from pathlib import Path

from graphkt.datasets.assist09 import ASSIST09
from graphkt.log import Log
from graphkt.log.folds import TEST_FOLD
from graphkt.reading import read_log
from graphkt.utils.logging import quiet

_TEST_STUDENTS = "test_students.txt"
# For each log, smallest first: the glob of a marker file in the log's directory.
_MARKERS = {
    "forget_se": f"forget_se/{_TEST_STUDENTS}",
    "cloze": f"cloze/{_TEST_STUDENTS}",
    "dbe_kt22": f"dbe_kt22/{_TEST_STUDENTS}",
    "ednet": f"ednet/paper_sample/{_TEST_STUDENTS}",
    "assist09": f"assist09/full/{_TEST_STUDENTS}",
    "assist2009": "pykt/assist2009/train_valid*",
    "assist2015": "pykt/assist2015/train_valid*",
    "assist17": "assist17/fold1*",
    "xes3g5m": "xes3g5m/fold1*",
}


def list_benchmark_logs(root: Path) -> list[str]:
    """Return the names of the benchmark logs under `root`, empty for any other directory."""
    return [name for name, marker in _MARKERS.items() if any(root.glob(marker))]


def load_benchmark_split(root: Path, name: str) -> tuple[Log, Log]:
    """Return the training and test logs of the benchmark log `name` under `root`."""
    directory = (root / _MARKERS[name]).parent
    if name in ("assist2009", "assist2015"):
        log = read_log(directory)
        return log.split(log.students_with(fold=TEST_FOLD))
    if name == "assist17":
        folds = [read_log(file) for file in sorted(directory.glob("fold*"))]
        return reduce(Log.extended, folds).split(folds[0].students)
    if name == "xes3g5m":
        files = sorted(directory.glob("fold*"))
        log = read_log(files, questions=directory / "questions.csv.gz")
        with quiet():  # this file alone has no skills, which would be reported
            test_students = read_log(files[0]).students
        return log.split(test_students)
    if name == "assist09":
        log = ASSIST09(path=directory).log
    elif name == "forget_se":
        log = read_log(directory / "forget_se.csv")
    else:
        questions = None if name == "ednet" else directory / "questions.csv"
        log = read_log(directory / "answers.csv.gz", questions=questions)
    return log.split((directory / _TEST_STUDENTS).read_text().split())

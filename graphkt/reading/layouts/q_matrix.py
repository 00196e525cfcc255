"""Conversion of a Q-matrix (questions by skills) to a table of each question's skills."""

from pathlib import Path

import numpy as np
import pandas as pd

from graphkt.errors import DataError
from graphkt.reading.column_roles import make_header_scorer
from graphkt.reading.document import Document
from graphkt.reading.layouts.common.grid import Grid
from graphkt.reading.options import ReadOptions

_MIN_HEADER_ROLES = 2  # such as `question` and `skills`; a Q-matrix may have the first


def read_q_matrix(options: ReadOptions) -> Grid | None:
    """Return `options.questions` as a Q-matrix, or None if it is unset or lists skills by name."""
    if options.questions is None:
        return None
    source = options.questions
    if isinstance(source, pd.DataFrame) and not pd.api.types.is_integer_dtype(source.index):
        source = source.rename_axis("question")  # only a named index is read
    document = Document(source, ReadOptions(encoding=options.encoding))
    header_scorer = make_header_scorer(options.roles)
    if any(header_scorer(row) >= _MIN_HEADER_ROLES for row in document.first_rows):
        return None
    grid = Grid.from_rows(document, document.iter_rows())
    if not (grid.is_binary or grid.column_names):
        raise DataError(f"{document.name} is not a Q-matrix: it has cells other than 0 and 1")
    return grid if grid.is_binary else None


def build_skills_table(q_matrix: Grid, questions: list[str]) -> pd.DataFrame:
    """Return the skills of `questions`, matching rows by name if possible, else by position."""
    row_count, skill_count = q_matrix.cells.shape
    names = q_matrix.row_names or []
    name_set = set(names)
    if unlisted := [question for question in questions if question not in name_set]:
        if len(unlisted) < len(questions) and not all(map(str.isdecimal, names + questions)):
            raise DataError(f"the Q-matrix names some of the questions, but not {unlisted[0]!r}")
        if row_count != len(questions):
            advice = ". Transpose it" if skill_count == len(questions) else ""
            raise DataError(
                f"the Q-matrix has {row_count} rows, but needs one for each of the "
                f"{len(questions)} questions{advice}"
            )
        names = questions
    skills = np.array(q_matrix.column_names or [str(index + 1) for index in range(skill_count)])
    text = np.char.lower(q_matrix.cells.astype(str))
    is_tagged = np.char.startswith(text, "1") | (text == "true")
    return pd.DataFrame({"question": names, "skills": [list(skills[row]) for row in is_tagged]})


def load_skills_table(path: Path) -> pd.DataFrame:
    """Load a Q-matrix saved by NumPy or SciPy. Question and skill ids are 0-based indices."""
    from scipy import sparse

    try:
        matrix = sparse.load_npz(path) if path.suffix == ".npz" else np.load(path)
        rows = sparse.lil_array(matrix).rows
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path} cannot be read as a Q-matrix: {error}") from error
    return pd.DataFrame({"question": np.arange(len(rows)), "skills": rows})

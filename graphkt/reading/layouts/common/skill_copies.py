"""Detection of answers listed once per skill, as in the old ASSIST09 files, which leaks labels."""

import numpy as np

from graphkt.log.overlap import Repeats
from graphkt.reading.duplicates import ASSIST09_EXAMPLE
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.utils import ragged
from graphkt.utils.logging import format_count

# Measured with DKT() on pyKT's test students: 0.767 to 0.833 in four lines, 0.762 to 0.831 in
# three, and 0.760 where the rows are sorted by skill.
_EFFECT = "a model copies such labels, which on ASSIST09 raises DKT's AUC by 0.07, to 0.83"

_MIN_COPY_COUNT = 20  # fewer may agree by chance
_MIN_COPY_FRACTION = 0.01  # of all rows
_MIN_AGREEMENT = 0.95


def infer_repeats(table: Table, user_repeats: Repeats) -> Repeats:
    """Infer `repeats` from the rows that repeat the previous question under another skill.

    Returns None if the evidence is inconclusive. `user_repeats` affects only the note.
    """
    names = ("student", "question", "skills", "correct")
    student, question, skill, label = (cells.parse_codes(table, name) for name in names)
    is_candidate = ~ragged.mark_run_starts(student, question) & ragged.mark_run_starts(skill)
    copy_count = int(np.count_nonzero(is_candidate & ~ragged.mark_run_starts(label)))
    if copy_count < max(_MIN_COPY_FRACTION * len(table), _MIN_AGREEMENT * is_candidate.sum()):
        return "attempts"
    if copy_count < _MIN_COPY_COUNT:
        return None
    outcome = "They count once here, so scores are below those published with such files"
    if user_repeats == "attempts":
        outcome = 'They are kept, as repeats="attempts" asks, so scores are too high'
    table.notes.append(
        f"{format_count(copy_count, 'row')} repeat the answer before them under another skill, "
        f"{ASSIST09_EXAMPLE}. {outcome}: {_EFFECT}"
    )
    return "merge"

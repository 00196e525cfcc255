"""Gervet et al.'s tables (2020), where `skill_id` identifies a set of skills in a Q-matrix."""

from pathlib import Path

from graphkt.reading.column_roles import RoleChoices
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.q_matrix import load_skills_table
from graphkt.reading.options import ReadOptions

_Q_MATRIX_FILE = "q_mat.npz"


def _get_q_matrix_path(document: Document) -> Path:
    return (document.path or Path(document.name)).with_name(_Q_MATRIX_FILE)


def _can_read(document: Document) -> bool:
    names = ("userid", "itemid", "timestamp", "correct", "skillid")
    has_q_matrix = document.is_text and _get_q_matrix_path(document).is_file()
    return has_q_matrix and bool(document.find_header(*names))


def _reshape_table(document: Document) -> ReshapedTable:
    table = document.read_table()
    table.notes.append(f"read as Gervet's table, with the skills of {_Q_MATRIX_FILE}")
    roles: RoleChoices = {"student": "user_id", "question": "item_id", "skills": False}
    skills = load_skills_table(_get_q_matrix_path(document))
    defaults = ReadOptions(roles, questions=skills, time_unit="s", repeats="attempts")
    return ReshapedTable(table, defaults)


GERVET = Layout("gervet", _can_read, _reshape_table)

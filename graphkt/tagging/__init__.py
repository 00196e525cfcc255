"""Suggesting skills for questions, by link prediction on the question-skill graph."""

from graphkt.tagging.suggest import suggest_skills

__all__ = ["suggest_skills"]

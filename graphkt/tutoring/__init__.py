"""Mastery, recommendations, placement tests and the audit of questions."""

"""Heads: from question vectors and earlier answers to a logit for each row."""

"""The question-skill graph: `HeteroData`, its array form, sampling, and a user's edits."""

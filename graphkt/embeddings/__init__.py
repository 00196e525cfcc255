"""Question embeddings: from the question-skill graph to a vector for each question."""

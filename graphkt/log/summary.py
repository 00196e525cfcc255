"""Summary statistics of a log."""

import numpy as np

from graphkt.data.answers import MIN_EPOCH_SECONDS
from graphkt.log.log import Log


def summarize_log(log: Log) -> dict[str, int | float | str]:
    """Return the statistics of `log` by name, as `graphkt inspect` and the report show them."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    is_target = log.is_target
    catalog = log.catalog
    lengths = np.diff(log.offsets) - log.history
    question = log.question[is_target]
    skill_counts = np.diff(catalog.offsets)
    answer_counts = np.bincount(question, minlength=log.num_questions)
    pairs = np.sort(log.student[is_target].astype(np.int64) * log.num_questions + question)
    unique_pair_count = 1 + int(np.count_nonzero(pairs[1:] != pairs[:-1]))
    tags = catalog.build_tag_matrix()
    no_edges = sparse.csr_array((log.num_questions, log.num_questions))
    graph = sparse.block_array([[no_edges, tags], [tags.T, None]])
    component_count, component_labels = connected_components(graph, directed=False)
    summary: dict[str, int | float | str] = {
        "answers": len(log),
        "students": log.num_students,
        "questions": log.num_questions,
        "skills": log.num_skills,
        "tags": len(catalog.tags),
        "share_right": float(log.correct[is_target].mean()) if log.labelled else "unknown",
        "median_answers_a_student": int(np.median(lengths)),
        "most_answers_a_student": int(lengths.max()),
        "median_answers_a_question": int(np.median(answer_counts)),
        "questions_answered_once_or_never": int(np.sum(answer_counts <= 1)),
        "questions_without_skills": int(np.sum(skill_counts == 0)),
        "questions_with_several_skills": int(np.sum(skill_counts > 1)),
        "sparsity": 1 - unique_pair_count / (log.num_students * log.num_questions),
        "repeated_attempts": len(log) - unique_pair_count,
        "graph_components": int(component_count),
        "nodes_in_the_largest_component": int(np.bincount(component_labels).max()),
    }
    if "step" in log.columns:
        summary["steps"] = int(np.sum((log.step_start == np.arange(len(is_target)))[is_target]))
    if "timestamp" in log.columns:
        times = np.asarray(log.columns["timestamp"])[is_target]
        if times.min() > MIN_EPOCH_SECONDS:
            summary["first_answer"] = str(np.datetime64(int(times.min()), "s"))
            summary["last_answer"] = str(np.datetime64(int(times.max()), "s"))
    names = log.columns | catalog.attributes
    if extra_columns := [name for name in names if name not in ("step", "timestamp")]:
        summary["other_columns"] = ", ".join(extra_columns)
    return summary

"""The built-in edge types. This module does not import torch."""

EdgeType = tuple[str, str, str]

TESTS = ("question", "tests", "skill")
TESTED_BY = ("skill", "tested_by", "question")
SIMILAR = {node_type: (node_type, "similar", node_type) for node_type in ("question", "skill")}
CO_PRACTISED = ("question", "co_practised", "question")
FOLLOWED_BY = ("skill", "followed_by", "skill")
PREREQUISITE_OF = ("skill", "prerequisite_of", "skill")
ANSWERED = {
    True: ("student", "answered_right", "question"),
    False: ("student", "answered_wrong", "question"),
}
# The reverse of each edge type, so that messages pass in both directions.
REVERSE_EDGE_TYPES = {
    TESTS: TESTED_BY,
    PREREQUISITE_OF: ("skill", "requires", "skill"),
    ANSWERED[True]: ("question", "answered_right_by", "student"),
    ANSWERED[False]: ("question", "answered_wrong_by", "student"),
}
PREREQUISITE_TYPES = (PREREQUISITE_OF, REVERSE_EDGE_TYPES[PREREQUISITE_OF])
_FORWARD_EDGE_TYPES = {reverse: forward for forward, reverse in REVERSE_EDGE_TYPES.items()}
_BUILT_IN = (
    *SIMILAR.values(),
    CO_PRACTISED,
    FOLLOWED_BY,
    *REVERSE_EDGE_TYPES,
    *_FORWARD_EDGE_TYPES,
)
BUILT_IN_WEIGHTED_RELATIONS = {relation for _, relation, _ in _BUILT_IN} - {TESTS[1], TESTED_BY[1]}


def find_forward_type(edge_type: EdgeType) -> tuple[EdgeType, bool]:
    """Return the type that `edge_type` mirrors, or itself, and whether their directions differ.

    PyG's `ToUndirected` names a reverse type with the prefix "rev_".
    """
    source, relation, target = edge_type
    mirrored = _FORWARD_EDGE_TYPES.get(edge_type)
    if relation.startswith("rev_"):
        mirrored = (target, relation.removeprefix("rev_"), source)
    if mirrored is None:
        return edge_type, False
    forward_type, is_reversed = find_forward_type(mirrored)
    return forward_type, not is_reversed

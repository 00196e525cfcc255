"""Random graphs with given degrees, by double-edge swaps that are applied in parallel."""

import numpy as np

from graphkt.graph.array_graph import encode_pairs

_SWAPS_PER_EDGE = 4  # in the first half of the rounds
_MIN_SWAPS = 20
_MAX_ROUNDS = 200  # of the first half; only a graph that allows few swaps reaches it
_PAIRED_FRACTION = 0.8  # below 1, so that the parity of the swap count is random
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def shuffle_edges(
    index: np.ndarray, rng: np.random.Generator, *, is_bipartite: bool, is_undirected: bool
) -> np.ndarray:
    """Return random edges with the degrees of `index`, without new self-loops or duplicates.

    Args:
        index: `[2, edges]`, without self-loops. Duplicates are not moved.
        is_bipartite: Whether sources and targets are nodes of different types.
        is_undirected: Whether each edge is listed once, as source < target. The result is then in
            a random order. Otherwise each column keeps its source.
    """
    if is_bipartite:  # disjoint indices, so that no edge is taken for a self-loop
        offset = np.array([[0], [index[0].max(initial=0) + 1]])
        return shuffle_edges(index + offset, rng, is_bipartite=False, is_undirected=False) - offset
    shuffled = _swap_in_complement(index, rng, is_undirected)
    if shuffled is None:
        shuffled = _swap_edges(index, rng, is_undirected)
    shuffled = shuffled[:, rng.permutation(index.shape[1])]
    if is_undirected:
        return shuffled
    result = index.copy()
    result[1, np.argsort(index[0])] = shuffled[1, np.argsort(shuffled[0], kind="stable")]
    return result


def _swap_in_complement(
    index: np.ndarray, rng: np.random.Generator, is_undirected: bool
) -> np.ndarray | None:
    """Shuffle the absent edges of a dense graph, in which most swaps would be rejected.

    Returns None if `index` has duplicates, or at most about half of the possible edges.
    """
    ends = (index.ravel(),) * 2 if is_undirected else index
    sources, targets = (np.flatnonzero(np.bincount(nodes)) for nodes in ends)
    if len(sources) * (len(targets) - 1) >= (4 if is_undirected else 2) * index.shape[1]:
        return None
    is_allowed = (np.less if is_undirected else np.not_equal).outer(sources, targets)

    def compute_complement(edges: np.ndarray) -> np.ndarray:
        is_absent = is_allowed.copy()
        is_absent[sources.searchsorted(edges[0]), targets.searchsorted(edges[1])] = False
        rows, columns = is_absent.nonzero()
        return np.stack([sources[rows], targets[columns]])

    complement = compute_complement(index)
    if complement.shape[1] + index.shape[1] != is_allowed.sum():
        return None
    return compute_complement(_swap_edges(complement, rng, is_undirected))


def _swap_edges(index: np.ndarray, rng: np.random.Generator, is_undirected: bool) -> np.ndarray:
    if index.shape[1] < 2:
        return index
    keys = encode_pairs(index)
    swap_count = round_count = 0
    while swap_count < _SWAPS_PER_EDGE * len(keys) + _MIN_SWAPS and round_count < _MAX_ROUNDS:
        swap_count += _run_round(keys, rng, is_undirected)
        round_count += 1
    # Stopping at a swap count would favour the graphs that allow many swaps.
    for _ in range(round_count):
        _run_round(keys, rng, is_undirected)
    return np.stack(_decode_pairs(keys))


def _run_round(keys: np.ndarray, rng: np.random.Generator, is_undirected: bool) -> int:
    """Swap the targets of random pairs of `keys` in place, and return the count of changed edges.

    A swap is accepted if its two old and two new edges occur nowhere else among the current and the
    proposed edges. A round is then its own inverse, so the stationary distribution is uniform.
    """
    rng.shuffle(keys)
    pair_count = rng.binomial(len(keys) // 2, _PAIRED_FRACTION)
    paired = keys[: 2 * pair_count].reshape(2, pair_count)
    sources, targets = _decode_pairs(paired)
    if is_undirected:
        is_flipped = rng.random(pair_count) < 0.5
        sources[0, is_flipped], targets[0, is_flipped] = (
            targets[0, is_flipped],
            sources[0, is_flipped],
        )
    targets = targets[::-1]
    if is_undirected:
        sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
    proposed = sources << 32 | targets
    is_repeated = _mark_repeated(np.concatenate([proposed.ravel(), keys]))[: 4 * pair_count]
    is_rejected = is_repeated.reshape(4, pair_count).any(axis=0) | (sources == targets).any(axis=0)
    np.copyto(paired, proposed, where=~is_rejected)
    return 2 * int(pair_count - is_rejected.sum())


def _mark_repeated(keys: np.ndarray) -> np.ndarray:
    """Return a mask of the `keys` that occur more than once, and of rare hash collisions.

    Each hash has its index in the low bits, since `sort` is several times as fast as `argsort`.
    """
    index_mask = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys.view(np.uint64) * _HASH_MULTIPLIER & ~index_mask
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    matches = np.flatnonzero((packed[1:] ^ packed[:-1]) <= index_mask)
    is_repeated = np.zeros(len(keys), bool)
    is_repeated[packed[np.concatenate([matches, matches + 1])] & index_mask] = True
    return is_repeated


def _decode_pairs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys & 0xFFFFFFFF

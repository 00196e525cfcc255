"""Each head's formulas in plain torch, on padded histories and with a network's own weights.

A formula takes `(model, network, data)`. It returns the logits, `[students, longest]`, and the
head's extra loss. No formula applies dropout.
"""

from formulas import attention, gikt, recurrent
from formulas.padded import Padded

FORMULAS = {
    "graphkt": recurrent.compute_graphkt,
    "dkt": recurrent.compute_dkt,
    "dkvmn": recurrent.compute_dkvmn,
    "akt": attention.compute_akt,
    "sakt": attention.compute_sakt,
    "simplekt": attention.compute_simplekt,
    "sparsekt": attention.compute_sparsekt,
    "saint-plus": attention.compute_saint_plus,
    "deep-irt": recurrent.compute_deep_irt,
    "dkt-plus": recurrent.compute_dkt_plus,
    "qikt": recurrent.compute_qikt,
    "gikt": gikt.compute_gikt,
    "rekt": recurrent.compute_rekt,
}

__all__ = ["FORMULAS", "Padded"]

"""Constructors that `generate_init` builds from inherited fields."""

import inspect

import pytest
from sklearn.base import clone

import graphkt as kt


@pytest.mark.parametrize(
    ("cls", "expected"),
    [
        (kt.DKT, ["embedding", "dim"]),
        (kt.DeepIRT, ["embedding", "dim", "slots"]),
        (kt.DHKT, ["dim"]),
        (kt.GraphKT, ["dim", "members"]),
        (kt.KTM, ["features", "rank", "link"]),
    ],
)
def test_constructor_has_expected_positional_parameters(cls, expected):
    parameters = inspect.signature(cls).parameters.values()
    assert [p.name for p in parameters if p.kind != p.KEYWORD_ONLY] == expected


@pytest.mark.parametrize("name", ["embedding", "finetune", "weights_"])
def test_constructor_rejects_omitted_field(name):
    with pytest.raises(kt.ArgumentError, match=f"GIKT has no keyword '{name}'"):
        kt.GIKT(**{name: None})


def test_generated_constructor_keeps_sklearn_repr_and_identity_equality():
    model = kt.SparseKT(top_k=3, lr=0.1)
    assert repr(clone(model)) == "SparseKT(lr=0.1, top_k=3)"
    assert len({model, clone(model)}) == 2

import itertools

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import expit

from graphkt.nn.fm import DEEP_INPUT_SCALE, FactorizationMachine
from graphkt.solvers import gibbs

WIDTHS, FIELD = [2, 3, 2], [0, 0, 1, 1, 1, 2, 2]
X = sparse.random_array(
    (20, 7), density=0.6, format="csr", dtype=np.float32, rng=0
).sorted_indices()


def build_fm(**settings):
    torch.manual_seed(0)
    module = FactorizationMachine(WIDTHS, 3, **settings)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module.requires_grad_(False)


@pytest.mark.parametrize("field_aware", [False, True])
def test_pairwise_term_matches_explicit_double_sum(field_aware):
    module, x = build_fm(field_aware=field_aware), X.toarray()
    table = module.table.weight.numpy()
    v = table[:, 1:].reshape(7, -1, 3)
    expected = module.bias.item() + x @ table[:, 0]
    for k, m in itertools.combinations(range(7), 2):
        product = (
            (FIELD[k] != FIELD[m]) * v[k, FIELD[m]] @ v[m, FIELD[k]]
            if field_aware
            else v[k, 0] @ v[m, 0]
        )
        expected += x[:, k] * x[:, m] * product
    np.testing.assert_allclose(module(X), expected, atol=1e-5)
    if not field_aware:
        draw = np.vstack([table, np.pad(module.bias, (0, 3))])
        np.testing.assert_allclose(
            gibbs.compute_mean_probability(X, draw[None], "logit"), expit(expected), atol=1e-5
        )


def test_deep_part_reads_field_vectors_and_can_lower_score():
    deep, shallow = build_fm(hidden=(4,)), build_fm()
    shallow.load_state_dict(deep.state_dict(), strict=False)
    terms = torch.tensor(X.toarray())[:, :, None] * deep.table.weight[:, 1:]
    fields = torch.cat([part.sum(1) for part in terms.split(WIDTHS, 1)], 1)
    deep.deep[-1].weight.abs_().neg_()
    added = (
        DEEP_INPUT_SCALE * fields @ deep.deep[0].weight.T + deep.deep[0].bias
    ).relu() @ deep.deep[-1].weight[0]
    torch.testing.assert_close(deep(X), shallow(X) + added)
    assert added.min() < 0


@pytest.mark.parametrize("is_sparse", [False, True])
def test_fused_pooling_matches_torch_gradients(is_sparse):
    gradients = []
    for dtype in (torch.float32, torch.float64):  # only float32 is fused
        module = build_fm(hidden=(4,)).to(dtype).requires_grad_()
        module.table.sparse = is_sparse
        module(X).sin().sum().backward()
        gradients.append(module.table.weight.grad.to_dense().float())
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_word_order_affects_only_ordered_fields():
    x = sparse.csr_array((np.ones(8, np.float32), [0, 2, 3, 5, 0, 3, 2, 5], [0, 4, 8]), (2, 7))
    assert (
        build_fm(hidden=(8,))(x).diff().abs()
        < 1e-5
        < build_fm(hidden=(8,), ordered=[1])(x).diff().abs()
    )


def test_deep_input_scale_equals_scaling_first_layer():
    x = sparse.random_array((9, 5), density=0.6, format="csr", dtype=np.float32, rng=0)
    torch.manual_seed(0)
    default = FactorizationMachine([2, 3], 3, hidden=(8,))
    scaled = FactorizationMachine([2, 3], 3, hidden=(8,), deep_input_scale=2.0)
    scaled.load_state_dict(default.state_dict())
    default.deep[0].weight.data *= scaled.deep_input_scale / default.deep_input_scale
    torch.testing.assert_close(scaled(x), default(x))

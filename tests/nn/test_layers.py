import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from graphkt.nn.kernels.pairwise_bce import compute_pairwise_bce
from graphkt.nn.layers import Dropout

ROW_COUNT = 601  # enough for the kernels, and for two threads


@pytest.fixture(autouse=True)
def _seed_and_two_threads():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def create_leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_values_and_gradients_close(actual, expected, inputs):
    weights = torch.randn(expected.shape)
    gradients = [torch.autograd.grad(y, inputs, weights) for y in (actual, expected)]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_dropout_gradient_uses_forward_mask():
    (x,) = create_leaves((ROW_COUNT, 37))
    y = Dropout(0.5)(x)
    assert_values_and_gradients_close(y, 2 * x * (y != 0), [x])


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 257])
@pytest.mark.parametrize("scale", [0.3, 5])
def test_pairwise_bce_matches_torch(rows, scale):
    a, b = ((scale * x).detach().requires_grad_() for x in create_leaves((rows, 21), (40, 21)))
    links = torch.randint(2, (rows, 40)).float()
    expected = binary_cross_entropy_with_logits(a @ b.T, links, reduction="sum")
    assert_values_and_gradients_close(
        compute_pairwise_bce(a, b, links, 0.1), 0.1 * expected, [a, b]
    )
    similarity = (links[:, :3] @ links[:, :3].T).clamp(max=1)
    weights = 0.1 + 0.4 * torch.eye(rows)
    expected = binary_cross_entropy_with_logits(a @ a.T, similarity, weights, reduction="sum")
    assert_values_and_gradients_close(
        compute_pairwise_bce(a, None, similarity, 0.1, 0.5), expected, [a]
    )

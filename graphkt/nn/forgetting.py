"""A forgetting curve whose parameters a network predicts."""

from torch import Tensor, nn


def apply_forgetting(outputs: Tensor, delay_features: Tensor) -> Tensor:
    """Return the logits, `[rows, 1]`, that a curve has at each row's delay.

    No weight is negative and no delay feature falls with the delay, so no logit rises with it.

    Args:
        outputs: `[rows, 1 + k]`: the logit at no delay, then each feature's weight before softplus.
        delay_features: `[rows, k]`. `outputs` must not depend on them.
    """
    if not delay_features.shape[1]:
        return outputs
    weights = nn.functional.softplus(outputs[:, 1:])
    return outputs[:, :1] - (weights * delay_features).sum(1, keepdim=True)

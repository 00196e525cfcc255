"""GIKT's head."""

import torch
from torch.nn.functional import pad

from formulas.padded import run_lstm


def run_biased_lstm(gates, recurrent, inputs, start=None):
    weight = torch.cat([gates.weight, gates.bias[:, None]], 1)
    return run_lstm(pad(inputs, (0, 1), value=1), weight, recurrent, start)


def score_candidates(model, x, data):
    """Return `[students, longest, longest]`: the cosine of each answer that a row may recap, or
    0."""
    quantized = (128 * x.detach()).round()
    squares = quantized.square().sum(2, keepdim=True)
    cosine = quantized @ quantized.mT / (squares * squares.mT).sqrt().clamp(min=1)
    age = data.horizon[..., None] - data.t
    return cosine * ((age > 0) & (age <= model.context) & (cosine > model.bound))


def compute_gikt(model, network, data, vectors=None):
    """`vectors` has each row's x and then its skills'. By default they are the encoder's."""
    head = network.head
    vectors = (data.encode_questions(network) if vectors is None else vectors).unflatten(
        2, (-1, model.dim)
    )
    x = vectors[:, :, 0]
    q = head.question(x).relu()
    right = torch.cat([q[:, :, None], vectors[:, :, 1:]], 2)
    e = head.interaction(torch.cat([q, head.answer(data.r)], 2))
    lower = run_biased_lstm(head.lower_gates, head.lower_recurrent, e)
    h = run_biased_lstm(head.upper_gates, head.upper_recurrent, lower[:, 1:], head.upper_start)
    cosine = score_candidates(model, x, data)
    # Of those that are equal to 20 bits, the latest comes first.
    indices = ((cosine * 2**20).long() * len(data.t) + data.t).topk(model.recap).indices
    recap = e[data.student[..., None], indices] * (cosine.gather(2, indices) > 0)[..., None]
    left = torch.cat([data.select_visible_states(h)[:, :, None], recap], 2)
    scores = (head.left_score(left) + head.right_score(right).mT).tanh()
    return (scores.flatten(2).softmax(2) * (left @ right.mT).flatten(2)).sum(2), 0

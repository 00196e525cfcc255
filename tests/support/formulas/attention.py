"""The attention models, on histories in which each answer is a step of its own."""

import torch
from torch.nn.functional import pad, softplus


class Blocks:
    """Attention blocks with the weights of `compute_weights`, over the last `context` answers."""

    def __init__(self, model, data, compute_weights):
        self.model = model
        self.compute_weights = compute_weights
        self.gap = data.t[:, None] - data.t
        self.causal_mask = (self.gap > 0) & (self.gap <= model.context)
        self.inclusive_mask = self.causal_mask | (self.gap == 0)

    def __call__(self, layer, queries, keys, values, mask):
        attention = layer.attention
        projected = ((attention.query or attention.key)(queries), attention.key(keys))
        q, k, v = (
            x.unflatten(2, (self.model.heads, -1)).transpose(1, 2)
            for x in (*projected, attention.value(values))
        )
        weights = self.compute_weights(self, q @ k.mT / q.shape[3] ** 0.5, mask, attention)
        a = layer.attended_norm(queries + attention.out((weights @ v).transpose(1, 2).flatten(2)))
        return a if layer.feed_forward is None else layer.output_norm(a + layer.feed_forward(a))

    def apply_distance_penalty(self, scores, mask, _):
        heads = self.model.heads
        slopes = 256 ** -((1 + torch.arange(heads, device=scores.device)) / heads)
        return apply_masked_softmax(scores - slopes[:, None, None] * self.gap, mask)

    def apply_monotonic_decay(self, scores, mask, attention):
        later = apply_masked_softmax(scores, mask).detach() @ (self.gap > 0).float()
        distance = (self.gap.abs() * later).sqrt()
        decay = (-softplus(attention.gamma)[:, None, None] * distance).exp().clamp(min=1e-5)
        return apply_masked_softmax(scores * decay, mask)

    def apply_top_k(self, scores, mask, attention):
        top = self.model.top_k
        p = self.apply_distance_penalty(scores, mask, attention)
        logits = p.detach().clamp(min=1e-30).log()
        ranked = logits.topk(top + 1).values
        cut = (ranked[..., top - 1, None] + ranked[..., top, None]) / 2
        keep_weight = (0.5 + 512 * (logits - cut)).clamp(
            0, 1
        )  # 0 or 1, except within 0.001 of the cut
        has_more = mask.sum(-1, keepdim=True) > top
        return torch.where(has_more, apply_masked_softmax(p + keep_weight.log(), mask), p)


def apply_masked_softmax(logits, mask):
    return logits.masked_fill(~mask, -1e32).softmax(-1) * mask


def lookup_vectors(encoder, data):
    """Return each row's mean skill vector and its question vector."""
    return data.skill_weights @ encoder.skill.weight, encoder.question(data.q)


def compute_akt(model, network, data):
    head, block = network.head, Blocks(model, data, Blocks.apply_monotonic_decay)
    skills, mu = lookup_vectors(network.encoder, data)
    (c, d), (g, f) = skills.chunk(2, 2), head.answer(data.r).chunk(2, 2)
    x = question = c + mu * d
    y = c + g + mu * (f + d)
    for layer in head.knowledge_encoder:
        y = block(layer, y, y, y, block.inclusive_mask)
    for first, second in zip(head.question_encoder, head.retriever, strict=True):
        x = block(first, x, x, x, block.inclusive_mask)
        x = block(second, x, x, y, block.causal_mask)
    return head.out(torch.cat([x, question], 2))[..., 0], 0


def compute_simplekt(model, network, data, compute_weights=Blocks.apply_distance_penalty):
    head, block = network.head, Blocks(model, data, compute_weights)
    skills, mu = lookup_vectors(network.encoder, data)
    c, d = skills.chunk(2, 2)
    x = question = c + mu * d
    for layer in head.blocks:
        x = block(layer, x, x, c + head.answer(data.r), block.causal_mask)
    return head.out(torch.cat([x, question], 2))[..., 0], 0


def compute_sparsekt(model, network, data):
    return compute_simplekt(model, network, data, Blocks.apply_top_k)


def compute_sakt(model, network, data):
    head, block = network.head, Blocks(model, data, Blocks.apply_distance_penalty)
    e = network.encoder.table(data.unit)
    y = data.embed_interaction(head.interaction, e)
    x = head.query(e)
    for layer in head.blocks:
        x = block(layer, x, y, y, block.causal_mask)
    return head.out(x)[..., 0], 0


def compute_saint_plus(model, network, data):
    head, block = network.head, Blocks(model, data, Blocks.apply_distance_penalty)
    position = head.position[data.t % model.context]
    x = sum(lookup_vectors(network.encoder, data)) + position
    for layer in head.encoder:
        x = block(layer, x, x, x, block.inclusive_mask)
    minutes = (data.times.diff().clamp(0, 86_400) // 60).long()
    lag = pad(1 + torch.where(minutes < 10, minutes.clamp(max=5), 5 + minutes // 10), (1, 0))
    lag_vectors = torch.nn.functional.embedding(lag, head.lag)
    elapsed = data.response_time.clamp(max=300) / 300
    responses = head.answer(data.r) + elapsed[..., None] * head.elapsed + lag_vectors
    y = torch.cat([head.start.expand(len(x), 1, -1), responses[:, :-1]], 1) + position
    for decoder_layer, cross in zip(head.decoder, head.cross, strict=True):
        y = block(decoder_layer, y, y, y, block.inclusive_mask)
        y = block(cross, y, x, x, block.inclusive_mask)
    return head.out(y)[..., 0], 0

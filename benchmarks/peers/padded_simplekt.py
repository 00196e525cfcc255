"""simpleKT from its formulas, in plain torch on padded windows. pyKT's release lacks it."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, dim, heads, dropout):
        super().__init__()
        self.heads = heads
        self.key, self.value, self.out = (nn.Linear(dim, dim) for _ in range(3))
        self.feed_forward = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, y):
        projected = (self.key(x), self.value(y))
        key, value = (z.unflatten(2, (self.heads, -1)).transpose(1, 2) for z in projected)
        causal_mask = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).tril(-1)
        scores = key @ key.mT / key.shape[3] ** 0.5
        weights = scores.masked_fill(~causal_mask, -1e32).softmax(3) * causal_mask
        attended = self.out((weights @ value).transpose(1, 2).flatten(2))
        x = self.norms[0](x + self.dropout(attended))
        return self.norms[1](x + self.dropout(self.feed_forward(x)))


class SimpleKT(nn.Module):
    def __init__(self, skill_count, question_count, window, dim, heads, layers, dropout):
        super().__init__()
        self.skill, self.direction = nn.Embedding(skill_count, dim), nn.Embedding(skill_count, dim)
        self.question, self.answer = nn.Embedding(question_count, dim), nn.Embedding(2, dim)
        nn.init.zeros_(self.question.weight)
        angles = torch.arange(window)[:, None] / 10_000 ** (torch.arange(0, dim, 2) / dim)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))
        self.blocks = nn.ModuleList(Block(dim, heads, dropout) for _ in range(layers))
        self.out = nn.Sequential(
            *(nn.Linear(2 * dim, dim), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(dim, dim), nn.ReLU(), nn.Dropout(dropout)),
            nn.Linear(dim, 1),
        )

    def forward(self, c, r, q):
        """Return the probability of a correct answer at each position of each window."""
        question = self.skill(c) + self.question(q) * self.direction(c)
        x, y = question + self.positions, self.skill(c) + self.answer(r) + self.positions
        for block in self.blocks:
            x = block(x, y)
        return self.out(torch.cat([x, question], 2))[..., 0].sigmoid()

"""QIKT's formulas in plain torch. As in the authors' code, each step has an output for every
question and skill; with `gather`, only for the next question."""

import numpy as np
import torch
from padded_training import frame, job, questions, train_and_score
from torch import nn

DROPOUT = 0.4


def build_mlp(width, output_dim):
    layers = [m for _ in range(job["layers"]) for m in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(*layers, nn.Dropout(DROPOUT), nn.Linear(width, output_dim))


def encode_answer(x, r):
    return torch.cat([x * (1 - r[..., None]), x * r[..., None]], 2)[:, :-1]


class QIKT(nn.Module):
    def __init__(self, num_questions, num_skills, dim):
        super().__init__()
        self.question = nn.Embedding(num_questions, dim)
        self.skill = nn.Embedding(num_skills, dim, padding_idx=0)
        self.by_question = nn.LSTM(4 * dim, dim, batch_first=True)
        self.by_skill = nn.LSTM(2 * dim, dim, batch_first=True)
        self.alpha = build_mlp(dim, num_questions)
        self.beta = build_mlp(dim, num_skills)
        self.zeta = build_mlp(3 * dim, num_skills)

    def forward(self, q, c, r):
        skill_weights = (c > 0) / (c > 0).sum(2, keepdim=True).clamp(min=1)
        skills = (self.skill(c) * skill_weights[..., None]).sum(2)
        u = torch.cat([self.question(q), skills], 2)
        a, _ = self.by_question(encode_answer(u, r))
        b, _ = self.by_skill(encode_answer(skills, r))
        if job.get("gather"):
            out = self.alpha[-1]
            alpha = (self.alpha[:-1](a) * out.weight[q[:, 1:]]).sum(2) + out.bias[q[:, 1:]]
        else:
            alpha = self.alpha(a).gather(2, q[:, 1:, None])[..., 0]
        beta, zeta = (
            (logits.gather(2, c[:, 1:]).sigmoid() * skill_weights[:, 1:]).sum(2).logit(1e-6)
            for logits in (self.beta(b), self.zeta(torch.cat([u[:, 1:], b], 2)))
        )
        return (alpha + beta + zeta).sigmoid()


tags = frame["skills"].str.split(";", expand=True)
skill_ids = tags.stack().dropna().astype("category").cat.codes.astype(np.int64) + 1
skills = skill_ids.unstack(fill_value=0).to_numpy()
train_and_score(QIKT(questions.max() + 1, skills.max() + 1, job["dim"]), skills, batch_size=32)

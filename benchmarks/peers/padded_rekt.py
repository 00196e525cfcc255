"""ReKT's formulas in plain torch, one step at a time, with the authors' settings. As in their code,
the states are indexed by the step that wrote them, and a set of skills is one skill."""

import pandas as pd
import torch
from padded_training import frame, job, questions, train_and_score
from pykt_common import WINDOW
from torch import nn

DROPOUT = 0.4


def build_embedding(row_count, dim):
    return nn.Embedding.from_pretrained(torch.rand(row_count, dim), freeze=False)


def build_layer(input_dim, output_dim, activation):
    return nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(input_dim, output_dim), activation)


class ReKT(nn.Module):
    def __init__(self, num_questions, num_skills, dim):
        super().__init__()
        self.question, self.difficulty = (
            build_embedding(num_questions, dim),
            build_embedding(num_questions, 1),
        )
        self.skill, self.variation = (
            build_embedding(num_skills, dim),
            build_embedding(num_skills, dim),
        )
        self.answer, self.gap = build_embedding(2, dim), build_embedding(WINDOW, dim)
        self.initial_states = nn.Parameter(torch.rand(3, dim))
        self.forget = nn.ModuleList(build_layer(2 * dim, dim, nn.Sigmoid()) for _ in range(3))
        self.update = nn.ModuleList(build_layer(2 * dim, dim, nn.Tanh()) for _ in range(3))
        self.predict = nn.Sequential(
            build_layer(4 * dim, dim, nn.ReLU()), build_layer(dim, 1, nn.Sigmoid())
        )

    def forward(self, q, c, r):
        e = self.question(q) + self.skill(c) + self.difficulty(q) * self.variation(c)
        x = e + self.answer(r)
        student = torch.arange(len(q), device=q.device)
        overall = self.initial_states[0].expand(len(q), -1)
        state_buffers = [
            initial_state.repeat(len(q), WINDOW, 1) for initial_state in self.initial_states[1:]
        ]
        last_step = [q.new_zeros(len(q), ids.num_embeddings) for ids in (self.question, self.skill)]
        probabilities = []
        for t, (e_t, x_t) in enumerate(zip(e.unbind(1), x.unbind(1), strict=True)):
            states, gaps = [overall], [torch.ones_like(student)]
            for level, ids in enumerate((q[:, t], c[:, t])):
                step = last_step[level][student, ids]
                last_step[level][student, ids] = t
                states.append(state_buffers[level][student, step])
                gaps.append(t - step)
            decayed_states = [
                state * forget(torch.cat([state, self.gap(gap)], 1))
                for state, gap, forget in zip(states, gaps, self.forget, strict=True)
            ]
            probabilities.append(self.predict(torch.cat([*decayed_states, e_t], 1)))
            overall, state_buffers[0][:, t], state_buffers[1][:, t] = (
                state + update(torch.cat([state, x_t], 1))
                for state, update in zip(decayed_states, self.update, strict=True)
            )
        return torch.cat(probabilities[1:], 1)


skills = pd.factorize(frame["skills"])[0]
model = ReKT(questions.max() + 1, skills.max() + 1, job["dim"])
train_and_score(model, skills, batch_size=80, weight_decay=1e-5, clip=15)

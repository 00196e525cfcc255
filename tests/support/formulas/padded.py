"""A log as padded tensors, and the layers that several formulas share."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence


class Padded:
    """`[students, longest, ...]` tensors, for a model that was fitted on the log's questions."""

    def __init__(self, model, log, device="cpu"):
        def pad_rows(rows):
            histories = torch.tensor(np.array(rows)).split(np.diff(log.offsets).tolist())
            return pad_sequence(histories, batch_first=True).to(device)

        items = log.catalog.items
        units = model._build_network().encoder.get_unit_indices(items)
        rows = model._build_row_inputs(log, items, None, False)
        self.row_count = len(log.question)
        self.all_units = np.arange(units.max() + 1)
        self.real = pad_rows(np.ones(self.row_count, bool))
        self.student = torch.arange(log.num_students, device=device)[:, None]
        self.t = torch.arange(self.real.shape[1], device=device)
        self.q = pad_rows(log.question).long()
        self.unit = pad_rows(units[log.question]).long()
        self.r = pad_rows(log.correct).long()
        self.horizon = pad_rows(log.horizon - log.offsets[log.student]).long()
        self.times = None if log.times is None else pad_rows(log.times)
        self.response_time = pad_rows(
            log.columns.get("response_time", np.zeros(self.row_count))
        ).float()
        self.features = None if rows.features is None else pad_rows(rows.features)
        self.outcomes = pad_rows(rows.answers[:, 1:])
        tags = torch.tensor(
            log.catalog.build_tag_matrix(with_null_skill=True).toarray(), device=device
        )
        self.skill_weights = (tags / tags.sum(1, keepdim=True))[self.q]
        self.top_skill_weights, self.skills = self.skill_weights.topk(int(tags.sum(1).max()))

    def encode_questions(self, network):
        """Return each row's question vector from the encoder of `network`."""
        return torch.nn.functional.embedding(self.unit, network.encoder(self.all_units))

    def embed_interaction(self, layer, x):
        return torch.where(self.r[..., None] == 1, layer.right(x), layer.wrong(x))

    def run_answer_lstm(self, layer, recurrent, x):
        """Run an LSTM that reads [x, 1, 0] after a right answer, and [0, x, 1] after a wrong
        one."""
        right, wrong = layer.right, layer.wrong
        r = self.r[..., None]
        x = torch.nn.functional.pad(x, (0, 1), value=1)
        weight = torch.cat(
            [right.weight, right.bias[:, None], wrong.weight, wrong.bias[:, None]], 1
        )
        return run_lstm(torch.cat([x * r, x * (1 - r)], 2), weight, recurrent)

    def select_visible_states(self, states):
        """Return the state before each row's step. `states` starts with the initial one."""
        return states[self.student, self.horizon]

    def average_rows(self, losses):
        return (losses * self.real).sum() / self.row_count

    def log_loss(self, logits):
        return self.average_rows(
            binary_cross_entropy_with_logits(logits, self.r.float(), reduction="none")
        )


def run_lstm(inputs, weight, recurrent, start=None):
    """Run `torch.nn.LSTM`. Return `[students, 1 + longest, width]`, the initial state first."""
    width = len(recurrent)
    start = inputs.new_zeros(2 * width) if start is None else start
    hidden, cell = (half.repeat(1, len(inputs), 1) for half in start.chunk(2))
    layer = torch.nn.LSTM(inputs.shape[2], width, bias=False, batch_first=True, device="meta")
    weights = {"weight_ih_l0": weight, "weight_hh_l0": recurrent.T.contiguous()}
    states, _ = torch.func.functional_call(layer, weights, (inputs, (hidden, cell)))
    return torch.cat([hidden.transpose(0, 1), states], 1)

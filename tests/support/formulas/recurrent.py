"""The models with an LSTM, a memory or states of their own."""

import torch
from torch.nn.functional import embedding, pad

GAP_BOUNDS = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]


def compute_dkt(model, network, data):
    head, e = network.head, data.encode_questions(network)
    hidden = data.select_visible_states(data.run_answer_lstm(head.gates, head.recurrent, e))
    return (hidden * head.query(e)).sum(2) + head.easiness(e)[..., 0], 0


def compute_graphkt(model, network, data):
    (member,) = network.head.members
    u = torch.cat([data.encode_questions(network), data.features], 2)
    u, delays = u.split([u.shape[2] - network.head.delay_dim, network.head.delay_dim], 2)
    x = member.describe(u).relu()
    read = torch.cat([x, data.outcomes], 2)
    h = data.select_visible_states(data.run_answer_lstm(member.gates, member.recurrent, read))
    curve = member.predict(torch.cat([h, x, h * x], 2))
    forgetting = (curve[..., 1:].exp().log1p() * delays).sum(2)
    return curve[..., 0] - forgetting + network.head.direct(u)[..., 0], 0


def summarize_memory(head, k, data):
    w = head.keys(k).softmax(2)[..., None]
    erase = data.embed_interaction(head.erase, k).sigmoid()[:, :, None]
    add = data.embed_interaction(head.add, k).tanh()[:, :, None]
    memories = [head.first_memory.expand(len(k), -1, -1)]
    for decayed, added in zip((1 - w * erase).unbind(1), (w * add).unbind(1), strict=True):
        memories.append(memories[-1] * decayed + added)
    read = (w * data.select_visible_states(torch.stack(memories, 1))).sum(2)
    return (head.mix(read) + head.query(k)).tanh()


def compute_dkvmn(model, network, data):
    return network.head.out(summarize_memory(network.head, data.encode_questions(network), data))[
        ..., 0
    ], 0


def compute_deep_irt(model, network, data):
    head, k = network.head, data.encode_questions(network)
    ability = head.out(summarize_memory(head, k, data)).tanh()
    return (3 * ability - head.difficulty(k).tanh())[..., 0], 0


def compute_dkt_plus(model, network, data):
    head, table = network.head, network.encoder.table.weight
    hidden = data.run_answer_lstm(head.gates, head.recurrent, data.encode_questions(network))
    y = hidden @ head.query(table).T + head.easiness(table).T
    step_end = ((data.horizon[:, None] <= data.horizon[..., None]) & data.real[:, None]).sum(2)
    before, after = data.select_visible_states(y), y[data.student, step_end]
    change = (after.sigmoid() - before.sigmoid()) * (data.horizon > 0)[..., None]
    penalty = (
        model.reconstruction * data.log_loss(after.gather(2, data.unit[..., None])[..., 0])
        + model.waviness_l1 * data.average_rows(change.abs().mean(2))
        + model.waviness_l2 * data.average_rows(change.square().mean(2))
    )
    return before.gather(2, data.unit[..., None])[..., 0], penalty


def compute_qikt(model, network, data):
    def average_over_skills(hidden, table):
        return ((pad(hidden, (0, 1), value=1) @ table.T).sigmoid() * data.skill_weights).sum(2)

    head = network.head
    c = data.skill_weights @ head.skills.weight
    u = torch.cat([data.encode_questions(network), c], 2)
    a = data.select_visible_states(data.run_answer_lstm(head.gates[0], head.recurrent[0], u))
    b = data.select_visible_states(data.run_answer_lstm(head.gates[1], head.recurrent[1], c))
    probabilities = [
        (pad(head.alpha(a), (0, 1), value=1) * head.alpha_out.table(1 + data.q)).sum(2).sigmoid(),
        average_over_skills(head.beta(b), head.beta_out.weight),
        average_over_skills(head.zeta(torch.cat([u, b], 2)), head.zeta_out.weight),
    ]
    component_logits = [probability.logit(1e-6) for probability in probabilities]
    logits = (
        sum(component_logits) if model.combine == "irt" else (sum(probabilities) / 3).logit(1e-6)
    )
    return logits, model.part_loss * sum(map(data.log_loss, component_logits))


def read_rekt_states(states, gaps, x, keys, weights, data):
    """`keys` and their `weights` are `[students, longest, slots]`. As in the authors' code, each
    state is stored at the visit that wrote it; index 0 has the initial state."""
    students, longest, slots = keys.shape
    visit = torch.arange(longest * slots, device=x.device)
    position = data.horizon.repeat_interleave(slots, 1)
    is_same_key = (keys.flatten(1)[..., None] == keys.flatten(1)[:, None]) & (
        weights.flatten(1)[:, None] > 0
    )
    source = ((is_same_key & (visit // slots < visit[:, None] // slots)) * (1 + visit)).amax(2)
    gap = position - pad(position, (1, 0)).gather(1, source)
    buckets = sum(gap >= start for start in GAP_BOUNDS) * (source > 0)
    gates = states.gate(embedding(buckets, gaps)).split(slots, 1)
    written = states.first.repeat(students, 1 + len(visit), 1)
    decayed = []
    for t, update in enumerate(states.update(x).split(1, 1)):
        state = written[data.student, source[:, t * slots : (t + 1) * slots]]
        decayed.append(0.95 * state * (state @ states.recurrent[0] + gates[t]).sigmoid())
        updated = decayed[-1] + (decayed[-1] @ states.recurrent[1] + update).tanh()
        written[:, 1 + t * slots : 1 + (t + 1) * slots] = updated
    first_of_step = (is_same_key & (position[..., None] == position[:, None])).int().argmax(2)
    reads = torch.cat(decayed, 1)[data.student, first_of_step].unflatten(1, (longest, slots))
    return (reads * weights[..., None]).sum(2)


def compute_rekt(model, network, data):
    head = network.head
    skill, variation = (data.skill_weights @ head.skills.weight).chunk(2, 2)
    e = data.encode_questions(network) + skill + head.difficulty.table(1 + data.q) * variation
    x = e + embedding(data.r, head.answers)
    ones = torch.ones_like(data.q)[..., None]
    visits = [(ones, ones), (data.q[..., None], ones), (data.skills, data.top_skill_weights)]
    reads = [
        read_rekt_states(states, head.gaps, x, keys, weights, data)
        for states, (keys, weights) in zip(head.states, visits, strict=True)
    ]
    return head.out(head.mix(torch.cat([*reads, e], 2)).relu())[..., 0], 0

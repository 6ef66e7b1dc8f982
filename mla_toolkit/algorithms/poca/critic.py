"""Stock's group critic, called layer by layer. Its two passes share what they both need of the
agent itself, and absent mates are marked by a mask instead of by NaN."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mla_toolkit.learning.branches import BranchLayout
from mla_toolkit.upstream.network_parts import most_agents

_ABSENT = -1e6  # stock's


class Passes(NamedTuple):
    value: Tensor  # from what every member sees
    baseline: Tensor  # from that and the mates' actions, without the agent's own
    headcount: Tensor  # [rows, 1], in [-1, 1]


def group_passes(
    body: Any,
    layout: BranchLayout,
    observations: Sequence[Tensor],
    mates: Sequence[Tensor],
    present: Tensor,
) -> Passes:
    """Up to the memory. `mates` has their sensors and actions, and `present` is [rows, mates]."""
    rows, count = present.shape
    own = body.observation_encoder(observations)
    itself = _entities(body, body.obs_encoder, own, rows)
    members = torch.cat([present.new_ones(rows, 1), present], dim=1)
    if count:
        *sensors, continuous, discrete = mates
        seen = body.observation_encoder(sensors)
        choices = [
            functional.one_hot(discrete[:, branch].long(), size)
            for branch, size in enumerate(layout.sizes)
        ]
        acting = torch.cat([seen, continuous, *choices], dim=1)
        value, baseline = (
            _pooled(body, itself, _entities(body, encoder, inputs, rows), members)
            for encoder, inputs in ((body.obs_encoder, seen), (body.obs_action_encoder, acting))
        )
    else:
        value = baseline = _pooled(body, itself, [part[:, :0] for part in itself], members)
    headcount, most = members.sum(dim=1, keepdim=True), most_agents(body)
    most.fill_(max(int(most), int(headcount.max())))
    return Passes(value, baseline, headcount * (2.0 / int(most)) - 1)


def _entities(body: Any, encoder: Any, inputs: Tensor, rows: int) -> list[Tensor]:
    """Their embeddings, queries, keys and values, each [rows, entities, units]."""
    attention, embedded = body.self_attn, _standardized(encoder.self_ent_encoder(inputs))
    projected = (layer(embedded) for layer in (attention.fc_q, attention.fc_k, attention.fc_v))
    return [part.view(rows, -1, body.h_size) for part in (embedded, *projected)]


def _pooled(body: Any, itself: list[Tensor], others: list[Tensor], members: Tensor) -> Tensor:
    (rows, count), attention = members.shape, body.self_attn
    embedded, *projected = (torch.cat(pair, dim=1) for pair in zip(itself, others, strict=True))
    heads = attention.attention.n_heads
    query, key, value = (part.view(rows, count, heads, -1).transpose(1, 2) for part in projected)
    scores = query @ key.transpose(2, 3) * body.h_size**-0.5
    attended = (scores + (1 - members[:, None, None]) * _ABSENT).softmax(dim=3) @ value
    mixed = attention.fc_out(attended.transpose(1, 2).reshape(rows * count, -1))
    outputs = _standardized(mixed.view(embedded.shape) + embedded)
    shares = members / (members.sum(dim=1, keepdim=True) + attention.EPSILON)
    return body.linear_encoder((outputs * shares[..., None]).sum(dim=1))


def _standardized(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:])

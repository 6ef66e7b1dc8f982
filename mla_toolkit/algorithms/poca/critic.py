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


class Group(NamedTuple):
    """What the critic takes in. The middle two are [rows, mates, values]."""

    own: Tensor  # the agent's encoded sensors
    seen: Tensor  # each mate's
    acting: Tensor  # those, and its actions
    present: Tensor  # [rows, mates]
    headcount: Tensor  # [rows, 1], in [-1, 1]


def encode_group(
    body: Any,
    layout: BranchLayout,
    observations: Sequence[Tensor],
    mates: Sequence[Tensor],
    present: Tensor,
) -> Group:
    """`mates` has their sensors and actions, each [rows * mates, ...]."""
    (rows, count), own = present.shape, body.observation_encoder(observations)
    if count:
        *sensors, continuous, discrete = mates
        seen = body.observation_encoder(sensors)
        choices = [
            functional.one_hot(discrete[:, branch].long(), size)
            for branch, size in enumerate(layout.sizes)
        ]
        acting = torch.cat([seen, continuous, *choices], dim=1)
        seen, acting = seen.view(rows, count, -1), acting.view(rows, count, -1)
    else:
        encoders = body.obs_encoder, body.obs_action_encoder
        seen, acting = (own.new_zeros(rows, 0, int(each.entity_size)) for each in encoders)
    headcount, most = present.sum(dim=1, keepdim=True) + 1, most_agents(body)
    most.fill_(max(int(most), int(headcount.max())))
    return Group(own, seen, acting, present, headcount * (2.0 / int(most)) - 1)


def end_to_end(groups: Sequence[Group]) -> Group:
    most = max(group.present.shape[1] for group in groups)

    def widened(part: Tensor) -> Tensor:
        margins = (0, 0) * (part.dim() - 2) + (0, most - part.shape[1])
        return functional.pad(part, margins) if margins[-1] else part

    parts = ((own, *map(widened, of_mates), count) for own, *of_mates, count in groups)
    return Group(*map(torch.cat, zip(*parts, strict=True)))


def group_passes(body: Any, group: Group) -> list[Tensor]:
    """Up to the memory: the value's pass, from what every member sees, and the baseline's, from
    that and the mates' actions."""
    rows, count = group.present.shape
    itself = _Entities.of(body, body.obs_encoder, group.own[None])
    if not count:
        return [_pooled(body, itself.embedded, itself.value, group.present.new_ones(1, rows))] * 2
    members, passes = functional.pad(group.present, (1, 0), value=1.0).t(), []
    key_layer, encoders = body.self_attn.fc_k, (body.obs_encoder, body.obs_action_encoder)
    for encoder, inputs in zip(encoders, (group.seen, group.acting), strict=True):
        mates = _Entities.of(body, encoder, inputs.transpose(0, 1))
        # Softmax ignores what all keys share, so each is taken less the agent's own.
        keys = _each(key_layer, mates.embedded - itself.embedded) - key_layer.bias
        embedded, queries, values = map(torch.cat, zip(itself, mates, strict=True))
        attended = _attended(body, queries, keys, values, group.present)
        passes.append(_pooled(body, embedded, attended, members))
    return passes


class _Entities(NamedTuple):
    """Each is [entities, rows, units]. In that order, attention reads them without a copy."""

    embedded: Tensor
    query: Tensor
    value: Tensor

    @classmethod
    def of(cls, body: Any, encoder: Any, inputs: Tensor) -> "_Entities":
        attention, embedded = body.self_attn, _standardized(_each(encoder.self_ent_encoder, inputs))
        return cls(embedded, _each(attention.fc_q, embedded), _each(attention.fc_v, embedded))


def _each(layer: Any, entities: Tensor) -> Tensor:
    return layer(entities.flatten(0, 1)).unflatten(0, entities.shape[:2])  # type: ignore[no-any-return]


def _attended(body: Any, queries: Tensor, keys: Tensor, values: Tensor, present: Tensor) -> Tensor:
    """`keys` and `present` are the mates'. The agent's own score is 0."""
    heads = body.self_attn.attention.n_heads
    query, key, value = (
        part.view(len(part), len(present) * heads, -1).transpose(0, 1)
        for part in (queries, keys, values)
    )
    absent = (1 - present).repeat_interleave(heads, dim=0)[:, None] * _ABSENT
    scores = functional.pad(query @ key.transpose(1, 2) * body.h_size**-0.5 + absent, (1, 0))
    return (scores.softmax(dim=2) @ value).transpose(0, 1).reshape(values.shape)


def _pooled(body: Any, embedded: Tensor, attended: Tensor, members: Tensor) -> Tensor:
    attention = body.self_attn
    outputs = _standardized(_each(attention.fc_out, attended) + embedded)
    shares = members / (members.sum(dim=0) + attention.EPSILON)
    return body.linear_encoder((outputs * shares[..., None]).sum(dim=0))


def _standardized(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:])

import copy

import pytest
import torch
from mlagents.trainers.settings import EncoderType, NetworkSettings
from mlagents.trainers.torch_entities.networks import NetworkBody

from mla_toolkit.sac.quick_layers import quicken
from mla_toolkit.upstream.specs import to_mlagents
from tests.sac.support import spec_of


@pytest.mark.parametrize(
    ("encoder", "goal", "distinct_goals"),
    [
        *((encoder, 1, 3) for encoder in EncoderType),
        (EncoderType.SIMPLE, 1, 20),
        (EncoderType.SIMPLE, 0, 3),  # an image as the goal, whose encoder needs its gradient
    ],
)
def test_outputs_gradients_and_keys_are_stock_s(encoder, goal, distinct_goals):
    torch.manual_seed(0)
    side = 36 if encoder is EncoderType.NATURE_CNN else 20
    shapes = [(1, side, side), (2,)]
    sensors = to_mlagents(spec_of(1, sensors=shapes, goal=goal)).observation_specs
    stock = NetworkBody(sensors, NetworkSettings(hidden_units=8, vis_encode_type=encoder))
    quick = copy.deepcopy(stock)
    quicken(quick)
    inputs = [torch.rand(20, *shape) for shape in shapes]
    inputs[goal] = inputs[goal][torch.arange(20) % distinct_goals]
    results = []
    for body in (stock, quick):
        output, _ = body(inputs)
        results.append([output, *torch.autograd.grad(output.square().sum(), body.parameters())])
    assert list(quick.state_dict()) == list(stock.state_dict())
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)

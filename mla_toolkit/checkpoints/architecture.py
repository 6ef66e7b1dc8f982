"""The network that a checkpoint holds, told from the shapes of its weights alone."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mla_toolkit.checkpoints.loading import CheckpointError
from mla_toolkit.specs import SensorKind
from mla_toolkit.upstream import state_keys as keys

MOST_WEIGHTS = 2**28  # a model of 1 GB
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Network:
    """The `network_settings` that decide which weights there are, with mlagents' defaults."""

    hidden_units: int = 128
    num_layers: int = 2
    normalize: bool = False
    vis_encode_type: str = "simple"
    memory_size: int = 0  # 0 without `memory`
    goal_conditioning_type: str = "hyper"


@dataclass(frozen=True)
class StoredSensor:
    """What the weights tell of one sensor."""

    kind: SensorKind
    size: int  # a vector's length, an entity's length, or the features that an image becomes
    channels: int | None = None


@dataclass(frozen=True)
class Architecture:
    network: Network
    sensors: Mapping[int, StoredSensor]  # by position; a vector has weights only if normalized
    sensor_count: int | None
    vector_size: int  # of all vector sensors together
    goal_size: int  # what the hypernetwork takes; 0 without one
    continuous: int
    branches: tuple[int, ...]
    squashed: bool  # continuous actions are SAC's: tanh, and a sigma that depends on the state


def read_architecture(state: Mapping[str, Any], label: str = "The checkpoint") -> Architecture:
    """`state` is an actor's state dict. Its size constants may be stale, and are not consulted."""
    try:
        shapes = {key: tuple(value.shape) for key, value in keys.policy_weights(state).items()}
        if sum(map(math.prod, shapes.values())) > MOST_WEIGHTS:
            raise CheckpointError(
                f"{label} holds a policy of more than {MOST_WEIGHTS:,} weights, the limit.",
                "Check that this is the file you meant.",
            )
        return _architecture(shapes, keys.sensor_count(state))
    except (LookupError, AttributeError, ValueError) as error:
        raise CheckpointError(
            f"{label} holds a policy network that is not one of mlagents 0.26 to 1.1.",
            "Networks of earlier versions and of custom trainers are not supported.",
        ) from error


def _architecture(shapes: Shapes, sensor_count: int | None) -> Architecture:
    hidden, layers, inputs, goal_size = _body(shapes)
    sensors, encoder = _sensors(shapes)
    kinds = [sensor.kind for sensor in sensors.values()]
    if SensorKind.ENTITIES in kinds:
        inputs -= shapes[keys.ENCODER + "rsa.fc_out.weight"][0]
    branches = _numbered(shapes, keys.BRANCHES + "{}.weight")
    if keys.MEAN not in shapes and not branches:
        raise LookupError("no action head")
    network = Network(
        hidden,
        layers,
        normalize=SensorKind.VECTOR in kinds,
        vis_encode_type=encoder,
        memory_size=2 * shapes.get(keys.LSTM + "weight_hh_l0", (0, 0))[1],
        goal_conditioning_type="hyper" if goal_size else "none",
    )
    vector_size = inputs - hidden * kinds.count(SensorKind.IMAGE)
    if sensor_count is None and (network.normalize or not vector_size):
        sensor_count = len(sensors)
    return Architecture(
        network,
        sensors,
        sensor_count,
        vector_size,
        goal_size,
        continuous=shapes.get(keys.MEAN, (0,))[0],
        branches=tuple(shape[0] for shape in branches),
        squashed=keys.STATE_DEPENDENT_SIGMA in shapes,
    )


def _numbered(shapes: Shapes, pattern: str, step: int = 1) -> list[tuple[int, ...]]:
    names = (pattern.format(index) for index in itertools.count(0, step))
    return [shapes[name] for name in itertools.takewhile(shapes.__contains__, names)]


def _body(shapes: Shapes) -> tuple[int, int, int, int]:
    """Hidden units, layers, inputs and goal size. Activations take the odd positions."""
    if layers := _numbered(shapes, keys.BODY + "seq_layers.{}.weight", 2):
        return layers[0][0], len(layers), layers[0][1], 0
    layers = _numbered(shapes, keys.BODY + "layers.{}.weight", 2)
    hypernet = f"{keys.BODY}layers.{2 * len(layers)}.hypernet."
    hidden, goal_size = shapes[hypernet + "0.weight"]
    inputs = layers[0][1] if layers else shapes[hypernet + "5.weight"][0] // max(hidden, 1)
    return hidden, len(layers) + 1, inputs, goal_size


def _sensors(shapes: Shapes) -> tuple[dict[int, StoredSensor], str]:
    owned: dict[int, dict[str, tuple[int, ...]]] = {}
    for key, shape in shapes.items():
        if key.startswith(keys.PROCESSORS):
            number, name = key.removeprefix(keys.PROCESSORS).split(".", 1)
            owned.setdefault(int(number), {})[name] = shape
    sensors, encoder = {}, Network.vis_encode_type
    for index, own in sorted(owned.items()):
        if mean := own.get("normalizer.running_mean"):
            sensors[index] = StoredSensor(SensorKind.VECTOR, mean[0])
        elif embedding := own.get("self_ent_encoder.seq_layers.0.weight"):
            own_state = shapes.get(keys.SELF_ENCODER, (0,))[0]
            sensors[index] = StoredSensor(SensorKind.ENTITIES, embedding[1] - own_state)
        else:
            sensors[index], encoder = _image(own)
    return sensors, encoder


def _image(own: Shapes) -> tuple[StoredSensor, str]:
    if first := own.get("sequential.0.weight"):
        return StoredSensor(SensorKind.IMAGE, own["dense.weight"][1], first[1]), "resnet"
    features = own["dense.0.weight"][1]
    if first := own.get("conv_layers.0.weight"):
        encoder = {16: "simple", 32: "nature_cnn", 35: "match3"}[first[0]]  # by its filters
        return StoredSensor(SensorKind.IMAGE, features, first[1]), encoder
    return StoredSensor(SensorKind.IMAGE, features), "fully_connected"

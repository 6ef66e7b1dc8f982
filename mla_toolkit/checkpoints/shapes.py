"""The spec of a checkpoint's behavior, as far as the weights leave no doubt about it."""

from dataclasses import replace

from mla_toolkit.checkpoints.architecture import Architecture
from mla_toolkit.checkpoints.differences import encoded_size
from mla_toolkit.checkpoints.loading import CheckpointError
from mla_toolkit.models import names
from mla_toolkit.specs import BehaviorSpec, ObservationSpec, SensorKind


class UnknownShapeError(CheckpointError):
    """The weights would fit more than one set of sensors."""


def stored_spec(stored: Architecture, label: str) -> BehaviorSpec:
    if doubt := _doubt(stored):
        raise _unknown(label, doubt)
    sizes = [sensor.size for sensor in stored.sensors.values()] or [stored.vector_size]
    sensors = tuple(ObservationSpec(names.observation(i), (size,)) for i, size in enumerate(sizes))
    spec = with_goals(stored, BehaviorSpec(sensors, stored.continuous, stored.branches))
    if stored.goal_size and not any(sensor.goal for sensor in spec.observations):
        raise _unknown(label, "which sensors are goals")
    return spec


def with_goals(stored: Architecture, spec: BehaviorSpec) -> BehaviorSpec:
    """Mark the goal sensors, if none is marked and just one choice adds up to the right size."""
    if not stored.goal_size or any(sensor.goal for sensor in spec.observations):
        return spec
    choices: dict[int, list[frozenset[int]]] = {0: [frozenset()]}  # up to two for each sum
    for index, sensor in enumerate(spec.observations):
        if size := encoded_size(stored, sensor):
            for total, chosen in list(choices.items()):
                extended = [each | {index} for each in chosen]
                choices[total + size] = [*choices.get(total + size, []), *extended][:2]
    if len(fitting := choices.get(stored.goal_size, [])) != 1:
        return spec
    sensors = (replace(s, goal=index in fitting[0]) for index, s in enumerate(spec.observations))
    return replace(spec, observations=tuple(sensors))


def _doubt(stored: Architecture) -> str | None:
    for index, sensor in stored.sensors.items():
        if sensor.kind is SensorKind.IMAGE:
            return f"the height and width of the image in sensor {index}"
        if sensor.kind is SensorKind.ENTITIES:
            return f"how many entities the variable-length sensor {index} can hold"
    if stored.network.normalize or stored.sensor_count == 1:
        return None
    among = f"its {stored.sensor_count} sensors" if stored.sensor_count else "sensors"
    return f"how its {stored.vector_size} observations are divided among {among}"


def _unknown(label: str, what: str) -> UnknownShapeError:
    return UnknownShapeError(
        f"{label} does not tell {what}.",
        "Add --project with the Unity project's folder. Or add --spec with an earlier .onnx, a"
        " .demo or a spec file, --env with a build, or --editor.",
    )

"""Sensors against the networks that read them."""

from collections.abc import Iterator

from mla_toolkit.config.settings import Setting
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.rules.behavior.subject import Subject
from mla_toolkit.specs import ObservationSpec, SensorKind

SMALLEST_IMAGE = {"nature_cnn": 36, "simple": 20, "resnet": 15, "match3": 5, "fully_connected": 1}

NO_OBSERVATIONS = Rule(
    "no-observations",
    Severity.ERROR,
    "A behavior observes nothing.",
    "With a Space Size of 0 and no sensor, every trainer crashes at the first decision.",
)
UNSUPPORTED_SENSOR = Rule(
    "unsupported-sensor",
    Severity.ERROR,
    "mlagents has no network for a sensor.",
    "It reads vectors, images and lists of entities (Buffer Sensors). Other shapes, images or"
    " lists with a dimension of 0, and a list of entities as a goal all crash it.",
)
IMAGE_TOO_SMALL = Rule(
    "image-too-small",
    Severity.ERROR,
    "An image or grid is too small for `vis_encode_type`.",
    "The least width and height are "
    + ", ".join(f"{size} for `{name}`" for name, size in SMALLEST_IMAGE.items())
    + ". Curiosity, GAIL and RND have encoders of their own, which default to `simple`.",
)


def check_sensors(subject: Subject) -> Iterator[Finding]:
    behavior = subject.behavior
    sensors = behavior.spec.observations
    if not sensors and not behavior.unknown_observations:
        yield subject.finding(
            NO_OBSERVATIONS,
            f"{subject.title} has no observations, so training crashes at the first decision.",
            "In Unity, set Behavior Parameters > Vector Observation > Space Size, or add a sensor.",
            subject.place(),
        )
    for sensor in sensors:
        if 0 in sensor.shape and behavior.unknown_observations:
            continue  # a stand-in for a size that code decides
        if flaw := _flaw(subject, sensor):
            yield subject.finding(
                UNSUPPORTED_SENSOR,
                f"Sensor {sensor.name} of {subject.title}, of shape {list(sensor.shape)}, {flaw}."
                " Training crashes as it starts.",
                "Change the sensor in Unity, or remove it.",
                subject.place(),
            )
        elif sensor.kind is SensorKind.IMAGE:
            yield from _image(subject, sensor)


def _flaw(subject: Subject, sensor: ObservationSpec) -> str | None:
    if sensor.kind is SensorKind.UNSUPPORTED:
        return "is not a vector, an image or a list of entities"
    if sensor.kind is not SensorKind.VECTOR and 0 in sensor.shape:
        return "is empty"
    only_goals = sensor.kind is SensorKind.ENTITIES and sensor.goal
    conditioned = subject.trainer["network_settings.goal_conditioning_type"] == "hyper"
    other_goal = any(
        s.goal and s.kind is not sensor.kind for s in subject.behavior.spec.observations
    )
    return "is a goal of variable length" if only_goals and conditioned and other_goal else None


def _image(subject: Subject, sensor: ObservationSpec) -> Iterator[Finding]:
    height, width = sensor.shape[:2] if sensor.channels_last else sensor.shape[1:]
    side = min(height, width)
    signals = [s for s in subject.trainer.items("reward_signals") if s.key != "extrinsic"]
    for owner in (subject.trainer, *signals):
        encoder = owner["network_settings.vis_encode_type"]
        if side < SMALLEST_IMAGE.get(encoder, 0):
            fitting = next(name for name, least in SMALLEST_IMAGE.items() if least <= side)
            yield subject.finding(
                IMAGE_TOO_SMALL,
                f"Sensor {sensor.name} of {subject.title} is {width} x {height}, but"
                f" {_whose(subject, owner)} vis_encode_type {encoder} needs at least"
                f" {SMALLEST_IMAGE[encoder]} each way. Training crashes as it starts.",
                f"Set vis_encode_type: {fitting} in {_whose(subject, owner)} network_settings, or"
                " enlarge the sensor.",
                subject.place()
                if subject.behavior.owner
                else owner.at("network_settings.vis_encode_type"),
            )


def _whose(subject: Subject, owner: Setting) -> str:
    return "the behavior's" if owner is subject.trainer else f"the {owner.key} reward's"

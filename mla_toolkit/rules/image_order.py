"""The order of an image's channels, which the Unity package and mlagents must agree on."""

from collections.abc import Mapping

from mla_toolkit.config.package_versions import declares_channels_last, scrambles_raw_images
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.specs import Behavior, ObservationSpec, SensorKind

CHANNEL_ORDER = Rule(
    "image-channel-order",
    Severity.ERROR,
    "The Unity package and mlagents order an image's dimensions differently.",
    "Package 2.x sends images as (height, width, channels), which mlagents 0.x expects. From"
    " package 3.0 and mlagents 1.0 on they are (channels, height, width). The handshake succeeds"
    " across that line, and training crashes on the first image. Vector sensors are not affected.",
)
SCRAMBLED_IMAGE = Rule(
    "scrambled-image",
    Severity.WARNING,
    "This Unity package scrambles uncompressed images that have several channels.",
    "Packages 3.0.0-exp.1 to 4.0.0 declare (channels, height, width) but send the floats in"
    " (height, width, channels) order. Training runs on scrambled pictures, and the model gets"
    " sound ones once it is in Unity. PNG compression and single-channel images are not affected.",
)


def check_image_order(
    behaviors: Mapping[str, Behavior], package_version: str | None, mlagents_version: str | None
) -> list[Finding]:
    """Where no mlagents is installed, it is taken to be 1.x."""
    findings = []
    expects_channels_last = (mlagents_version or "").startswith("0.")
    for behavior in behaviors.values():
        images = [s for s in behavior.spec.observations if s.kind is SensorKind.IMAGE]
        misread = [s for s in images if _channels_last(s, package_version) != expects_channels_last]
        scrambled = [s for s in images if s.compressed is False and s.shape[0] > 1]
        if misread and (package_version or not expects_channels_last):
            findings.append(_misread(behavior, misread, package_version, mlagents_version))
        elif scrambled and scrambles_raw_images(package_version):
            findings.append(
                SCRAMBLED_IMAGE.finding(
                    f"{behavior.name} sends {_listed(scrambled)} uncompressed, and Unity package"
                    f" {package_version} writes such images in the wrong channel order. The agent"
                    " will train on scrambled pictures, and see sound ones once it is in the game.",
                    "Set the sensor's Compression to PNG, or upgrade the package past 4.0.0.",
                    behavior.place,
                    behavior=behavior.name,
                )
            )
    return findings


def _channels_last(sensor: ObservationSpec, package_version: str | None) -> bool:
    return sensor.channels_last or declares_channels_last(package_version)


def _listed(sensors: list[ObservationSpec]) -> str:
    return ", ".join(f"{sensor.name} {list(sensor.shape)}" for sensor in sensors)


def _misread(
    behavior: Behavior,
    sensors: list[ObservationSpec],
    package_version: str | None,
    mlagents_version: str | None,
) -> Finding:
    orders = ["(channels, height, width)", "(height, width, channels)"]
    advice = "Install mlagents 1.1.0, which goes with this package."
    if _channels_last(sensors[0], package_version):
        orders.reverse()
        advice = (
            "Upgrade com.unity.ml-agents to 3.0.0 or later in the Package Manager, or train this"
            " project with mlagents 0.30.0 in an environment of its own."
        )
    return CHANNEL_ORDER.finding(
        f"{behavior.name} sends {_listed(sensors)} in the channel order of Unity package"
        f" {package_version or '2.x'}, {orders[0]}, but mlagents {mlagents_version or '1.x'}"
        f" expects {orders[1]}. Training will crash on the first image.",
        advice,
        behavior.place,
        behavior=behavior.name,
    )

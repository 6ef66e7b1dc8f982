import pytest

from mla_toolkit.config.spec_file import parse_spec
from mla_toolkit.rules.image_order import check_image_order
from tests.support.players import spec_of

PNG = {"shape": [3, 20, 20], "compressed": True}
RAW = {"shape": [3, 20, 20], "compressed": False}


@pytest.mark.parametrize(
    ("sensor", "package", "mlagents", "rule"),
    [
        (PNG, "2.0.1", "1.1.0", "image-channel-order"),
        (RAW, "2.3.0-exp.3", None, "image-channel-order"),
        ({"shape": [20, 20, 3], "properties": [2, 2, 1]}, None, "1.1.0", "image-channel-order"),
        (PNG, "3.0.0", "0.30.0", "image-channel-order"),
        (RAW, "3.0.0-exp.1", "1.0.0", "scrambled-image"),
        (RAW, "4.0.0", "1.1.0", "scrambled-image"),
        (PNG, "2.0.1", "0.30.0", None),
        (PNG, "3.0.0", "1.1.0", None),
        (PNG, None, "0.30.0", None),
        (RAW, "4.0.1", "1.1.0", None),
        (RAW, None, "1.1.0", None),
        ({**RAW, "shape": [1, 20, 20]}, "3.0.0", "1.1.0", None),
        ({"shape": [8]}, "2.0.1", "1.1.0", None),
    ],
)
def test_image_order(sensor, package, mlagents, rule):
    behaviors = parse_spec(spec_of(package_version=package, observations=[sensor])).behaviors
    findings = check_image_order(behaviors, package, mlagents)
    assert [finding.rule for finding in findings] == ([rule] if rule else [])

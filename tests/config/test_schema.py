import jsonschema
import pytest
import yaml
from mlagents.trainers.torch_entities.utils import ModelUtils

from mla_toolkit.config.schema import sections_with, shipped_schema
from mla_toolkit.config.schema_notes import NOTES
from mla_toolkit.config.schema_source import generate_schema
from mla_toolkit.rules.behavior.sensors import SMALLEST_IMAGE


def test_the_shipped_schema_has_not_drifted_from_mlagents():
    assert shipped_schema() == generate_schema(), "python -m mla_toolkit.config.schema_source"


def test_every_note_is_about_a_real_setting():
    assert [key for key in NOTES if not sections_with(key.split(".")[-1], shipped_schema())] == []


def test_image_limits_have_not_drifted_from_mlagents():
    theirs = {kind.value: size for kind, size in ModelUtils.MIN_RESOLUTION_FOR_ENCODER.items()}
    assert theirs == SMALLEST_IMAGE


def test_editors_accept_real_configs(corpus):
    jsonschema.Draft7Validator.check_schema(shipped_schema())
    validator = jsonschema.Draft7Validator(shipped_schema())
    refused = [
        path.relative_to(corpus).parts[0]
        for path in corpus.rglob("*.y*ml")
        if not validator.is_valid(yaml.safe_load(path.read_bytes()))
    ]
    assert refused == ["jumping-cars"]  # the old format


@pytest.mark.parametrize(
    "section",
    [
        "{trainer_type: sac, hyperparameters: {beta: 1}}",
        "{trainer_type: hardened_sac, hyperparameters: {tau: 2}}",
        "{network_settings: {hiden_units: 8}}",
        "{threaded: 'false'}",
        "{reward_signals: {gail: {}}}",
    ],
)
def test_editors_flag_faults(section):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"behaviors": {"Kart": yaml.safe_load(section)}}, shipped_schema())

"""Reading demos, and holding them against a config and a spec."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlagents.trainers import demo_loader
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

from mla_toolkit.specs import ObservationSpec
from mla_toolkit.unity.demo import DemoError, read_demo
from tests.support.players import spec_of
from tests.validate.support import (
    behavior,
    config_findings,
    errors,
    findings,
    kart,
    stock_trains,
    tiny,
    verdict,
    write,
)


def record(path="kart.demo", size=4, action=(0.5, -1.0), steps=6, counted=True):
    """Write a demo with mlagents' own writer."""
    meta = DemonstrationMetaProto(api_version=1, number_steps=steps * counted)
    brain = BrainParametersProto(brain_name="Kart?team=0")
    brain.action_spec.num_continuous_actions = len(action)
    pairs = [AgentInfoActionPairProto() for _ in range(steps)]
    for step, pair in enumerate(pairs):
        sensor = pair.agent_info.observations.add(name="Vector", shape=[size])
        sensor.float_data.data.extend([step] * size)
        pair.action_info.continuous_actions.extend(action)
    Path(path).parent.mkdir(exist_ok=True)
    demo_loader.write_demo(path, meta, brain, pairs)
    return Path(path)


def cloning(path="kart.demo"):
    return kart(f"behavioral_cloning: {{demo_path: {path}}}")


def test_a_demo_is_read_as_it_was_written():
    demo = read_demo(record())
    assert (demo.behavior.name, demo.behavior.spec) == (
        "Kart",
        behavior(sensors=[ObservationSpec("Vector", (4,), compressed=False)]).spec,
    )
    assert demo.continuous_actions == ((0.5, -1.0),) * 6
    np.testing.assert_array_equal(demo.observations(most=3)[0][:, 0], [0, 2, 4])


def test_stray_bytes_after_the_last_step_are_skipped():
    path = record()
    path.write_bytes(path.read_bytes() + b"\x08\x01\x12\x7f")
    assert read_demo(path).steps == 6


@given(st.integers(0, 300), st.binary(max_size=3), st.booleans())
def test_damage_raises_nothing_but_a_demo_error(position, noise, truncate):
    path = record()
    data = path.read_bytes()
    path.write_bytes(data[:position] + (b"" if truncate else noise + data[position + len(noise) :]))
    try:
        demo = read_demo(path)
        demo.observations()
    except DemoError as error:
        assert "kart.demo" in error.message
    else:
        assert not (truncate and position < len(data) and demo.finished)


def test_corpus_demos_are_read_as_mlagents_reads_them(corpus):
    paths = sorted(corpus.rglob("*.demo"))
    assert paths
    for path in paths:
        ours, (theirs, pairs, _) = read_demo(path), demo_loader.load_demonstration(str(path))
        spec = ours.behavior.spec
        assert (spec.continuous, spec.branches) == tuple(theirs.action_spec)
        assert [s.shape for s in spec.observations] == [s.shape for s in theirs.observation_specs]
        assert ours.steps == len(pairs)


@pytest.mark.parametrize(
    ("recording", "expected"),
    [
        ({}, []),
        ({"size": 5}, ["error demo-mismatch"]),
        ({"action": (0, 0, 0)}, ["error demo-mismatch"]),
        ({"action": (0, 30)}, ["warning demo-action-range"]),
        ({"steps": 0}, ["error demo-unusable"]),
        ({"steps": 1}, ["error demo-unusable"]),
        ({"counted": False}, ["warning demo-unusable"]),
    ],
)
def test_rule(recording, expected):
    record(**recording)
    assert verdict(cloning(), behavior()) == expected


@pytest.mark.parametrize("recording", [{}, {"size": 5}, {"action": (0,)}, {"steps": 1}])
def test_errors_are_where_stock_crashes(recording):
    record(**recording)
    config = tiny(reward_signals={"extrinsic": {}, "gail": {"demo_path": "kart.demo"}})
    crash = stock_trains(config, spec_of(continuous=2, agents=1))
    assert len(errors(findings(config, behavior("Agent")))) == (crash is not None)


def test_an_unknown_part_of_a_spec_is_not_compared():
    record(size=5)
    assert verdict(cloning(), behavior(unknown_observations=("a custom sensor",))) == []


def test_a_folder_needs_demos_that_match():
    Path("demos").mkdir()
    assert verdict(cloning("demos")) == ["error demo-unusable"]
    record("demos/a.demo")
    record("demos/b.demo")
    assert verdict(cloning("demos")) == []
    record("demos/c.demo", size=5)
    assert verdict(cloning("demos")) == ["error demo-mismatch"]


def test_a_demo_shared_by_cloning_and_gail_is_missed_once():
    gail = "    reward_signals: {extrinsic: {}, gail: {demo_path: kart.demo}}"
    assert verdict(cloning() + gail) == ["error missing-file"]


def test_a_demo_found_only_from_the_configs_folder_is_a_warning():
    record("game/kart.demo")
    path = write(cloning(), "game/config.yaml")
    (finding,) = config_findings(path)
    assert (finding.severity.value, finding.rule) == ("warning", "missing-file")
    assert str(Path("game").absolute()) in finding.help
    assert len(errors(config_findings(path, by_mla_learn=True))) == 1

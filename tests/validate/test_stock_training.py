"""We report a crash exactly where real mlagents crashes."""

import itertools
import json

import pytest

from mla_toolkit.api.validate import validate
from mla_toolkit.cli.validate import main
from mla_toolkit.sources import SourceRequest
from tests.conftest import ROOT
from tests.support.players import run_stock, spec_of
from tests.validate.support import errors, stock_trains, tiny, write

TRAINERS = ("sac", "ppo", "poca")
BRANCHES = ((), (0,), (2, 0), (1,), (1, 1), (1, 3), (2, 3))
MEMORY = {"memory": {"sequence_length": 1, "memory_size": 4}}


def compare(config, **mock):
    """Assert that we and stock agree, and return our errors."""
    spec = spec_of(agents=1, **mock)
    request = SourceRequest(spec=write(spec, "spec.yaml"))
    predicted = errors(validate(write(config), request).findings)
    crash = stock_trains(config, spec)
    assert len(predicted) == (crash is not None), (repr(crash), predicted)
    return [finding.rule for finding in predicted]


@pytest.mark.slow
def test_stock_crashes_on_the_kart_over_grpc_as_predicted(tmp_path, free_port, capsys):
    config = ROOT / "configs" / "racecar_sac.yaml"
    assert main([str(config), "--mock", "racecar-broken", "--format", "json"]) == 1
    found = json.loads(capsys.readouterr().out)["findings"]
    (error,) = (finding for finding in found if finding["severity"] == "error")

    run = run_stock(config, "racecar-broken", tmp_path, free_port)

    crash = "IndexError: too many indices for tensor of dimension 1"
    assert run.returncode != 0
    assert crash in run.stdout
    assert "_condense_q_streams" in run.stdout
    assert crash in error["message"]
    assert "just after step 1024" in error["message"]
    assert "Behavior Parameters > Actions > Discrete Branches to 0" in error["help"]
    (saved,) = (tmp_path / "results" / "run" / "Racecar").glob("Racecar-*.pt")
    assert 1024 <= int(saved.stem.split("-")[1]) < 1024 + 512


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("branches", BRANCHES, ids=str)
def test_action_specs(trainer, branches):
    for continuous in (0, 2):
        compare(tiny(trainer), continuous=continuous, branches=list(branches))


@pytest.mark.slow
@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_whole_matrix_of_action_specs(trainer):
    rules = []
    for continuous, branches, memory, batch in itertools.product(
        range(4), BRANCHES, (None, MEMORY), (1, 4)
    ):
        config = tiny(trainer, batch, memory)
        rules += compare(config, continuous=continuous, branches=list(branches))
    assert rules.count("no-actions") == 4
    assert rules.count("empty-branch") == 32
    assert rules.count("single-choice-branch") == (16 if trainer == "sac" else 0)


@pytest.mark.parametrize("branches", [(1,), (1, 1), (0,)], ids=str)
def test_hardened_sac_is_judged_as_it_behaves(branches):
    rules = compare(tiny("hardened_sac"), continuous=2, branches=list(branches))
    assert rules == ["empty-branch"] * (0 in branches)


@pytest.mark.parametrize(
    ("encoder", "least"), [("simple", 20), ("nature_cnn", 36), ("resnet", 15), ("match3", 5)]
)
def test_image_sizes(encoder, least):
    config = tiny(network={"vis_encode_type": encoder}, max_steps=9)
    for height, rules in ((least, []), (least - 1, ["image-too-small"])):
        camera = [{"name": "Camera", "shape": [1, height, least]}]
        assert compare(config, observations=camera, continuous=1) == rules


GRID = [{"name": "Grid", "shape": [1, 6, 6]}]
MATCH3 = {"vis_encode_type": "match3"}
VECTOR_GOAL = {"name": "Goal", "shape": [2], "goal": True}
LIST_GOAL = {"name": "Goals", "shape": [3, 2], "goal": True}


def signals(**more):
    return {"reward_signals": {"extrinsic": {}, **more}}


@pytest.mark.parametrize(
    ("config", "mock", "rule"),
    [
        (tiny(network=MATCH3, **signals(rnd={})), {"observations": GRID}, "image-too-small"),
        (
            tiny(network=MATCH3, **signals(rnd={"network_settings": MATCH3})),
            {"observations": GRID},
            None,
        ),
        (tiny(), {"observations": []}, "no-observations"),
        (tiny(), {"observations": [VECTOR_GOAL, LIST_GOAL]}, "unsupported-sensor"),
        (tiny(), {"observations": [LIST_GOAL]}, None),
        (
            tiny(),
            {"observations": [{"name": "Odd", "shape": [3, 2], "properties": [1, 1]}]},
            "unsupported-sensor",
        ),
        (tiny("poca", network={"hidden_units": 10}), {}, "out-of-range"),
        (tiny("ppo", network={"hidden_units": 10}), {}, None),
        (tiny(network={"hidden_units": -8}), {}, "out-of-range"),
        (tiny(network={"num_layers": 0}), {}, None),
        (tiny(**signals(curiosity={"strength": 0})), {}, "out-of-range"),
        (tiny(**signals(rnd={"strength": 0})), {}, None),
        (tiny(**signals(rnd={"encoding_size": None})), {}, "wrong-type"),
        (tiny(reward_signals={}), {}, "no-reward-signals"),
        (tiny(summary_freq=0), {}, "out-of-range"),
        (tiny(checkpoint_interval=0), {}, "out-of-range"),
        (tiny(keep_checkpoints=0), {}, None),
        (tiny(even_checkpoints=True, keep_checkpoints=50), {}, "uneven-checkpoints"),
        (tiny(self_play={"window": 0}), {"teams": [0, 1]}, "out-of-range"),
        (tiny(hyperparameters={"learning_rate": -1}), {}, "out-of-range"),
        (tiny("sac", hyperparameters={"steps_per_update": 0}), {}, "out-of-range"),
        (tiny("sac", hyperparameters={"init_entcoef": -1}), {}, "out-of-range"),
        (tiny(init_path="absent.pt"), {}, "missing-file"),
        (tiny(behavioral_cloning={"demo_path": "absent.demo"}), {}, "missing-file"),
        (tiny() | {"environment_parameters": {"größe": 1}}, {}, "non-ascii-parameter"),
        (tiny() | {"environment_parameters": {7: 1}}, {}, "misread-value"),
        (
            tiny() | {"environment_parameters": {"a": {"curriculum": []}}},
            {},
            "curriculum-cannot-advance",
        ),
        (tiny(), {"name": "agent"}, "behavior-not-configured"),
        (tiny(), {"name": "Agent#2"}, None),
    ],
)
def test_settings_that_load_and_may_crash_later(config, mock, rule):
    assert compare(config, continuous=1, **mock) == [rule] * bool(rule)

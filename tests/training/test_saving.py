"""What a checkpoint writes, and what it must not cost when something fails."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from mla_toolkit import files
from mla_toolkit.checkpoints.loading import checkpoint_step, load_checkpoint
from mla_toolkit.checkpoints.parity import compare
from mla_toolkit.checkpoints.reference import ReferencePolicy
from mla_toolkit.checkpoints.state import first_non_finite, snapshot
from mla_toolkit.errors import ToolkitError
from mla_toolkit.learning import saver, status
from mla_toolkit.learning.best import JUDGED_EVERY, BestSoFar
from mla_toolkit.learning.returns import RECENT_EPISODES
from mla_toolkit.learning.trainer import SafeTrainer
from mla_toolkit.mock.scene import Scene
from mla_toolkit.mock.task import Outcome, Percept, Task
from mla_toolkit.models.reading import read_model
from mla_toolkit.specs import BehaviorSpec, ObservationSpec
from mla_toolkit.upstream.run_state import fresh_run_state
from tests.support.players import spec_of
from tests.training.runs import GUARDED, config_of

SPEC = BehaviorSpec((ObservationSpec("Vector", (4,)),), continuous=2)


def is_model_of(model, checkpoint):
    return compare(
        read_model(model), ReferencePolicy(load_checkpoint(checkpoint)["Policy"], SPEC, ""), None
    ).passed


def on_checkpoint(monkeypatch, number, action):
    """Call `action(trainer)` just before that checkpoint of the run."""
    original, calls = SafeTrainer._checkpoint, iter(range(1, 10**6))

    def checkpoint(trainer):
        if next(calls) == number:
            action(trainer)
        original(trainer)

    monkeypatch.setattr(SafeTrainer, "_checkpoint", checkpoint)


@pytest.mark.parametrize("trainer", GUARDED)
def test_each_model_is_its_checkpoint_even_while_a_thread_trains(runs, trainer):
    runs.learn(config_of(trainer, threaded=True, checkpoint_interval=80, keep_checkpoints=2))
    assert len(runs.numbered()) == len(list(runs.latest.parent.glob("*.onnx"))) == 2
    for checkpoint in runs.numbered():
        assert is_model_of(checkpoint.with_suffix(".onnx"), checkpoint)
    assert is_model_of(runs.run / "Agent.onnx", runs.latest)


def test_the_results_folder_has_all_that_stocks_has(runs):
    def names(run):
        paths = runs.digest(runs.results / run)
        return {str(path).partition("tfevents")[0] for path in paths}

    runs.stock(config_of("ppo"), "continuous", "--run-id", "stock")
    runs.learn(config_of("ppo"), "continuous")
    assert names("run") - names("stock") == {
        "Agent-best.onnx",
        str(Path("Agent", "best.pt")),
        str(Path("run_logs", "observed.json")),
    }
    assert names("stock") <= names("run")
    assert runs.status()["Agent"]["final_checkpoint"]["steps"] == runs.step()


@pytest.mark.parametrize("trainer", GUARDED)
def test_non_finite_weights_are_never_written(runs, trainer, monkeypatch):
    def poison(trainer):
        before.update(runs.digest(suffixes=(".pt", ".onnx")))
        max(trainer.optimizer.critic.parameters(), key=torch.numel).data[0] = float("inf")

    before = {}
    on_checkpoint(monkeypatch, 2, poison)
    with pytest.raises(ToolkitError, match="NaN or infinite values in Optimizer:"):
        runs.learn(config_of(trainer, checkpoint_interval=80))
    assert before
    assert runs.digest(suffixes=(".pt", ".onnx")) == before


@pytest.mark.parametrize("trainer", GUARDED)
def test_a_failed_export_costs_neither_checkpoint_nor_run(runs, trainer, monkeypatch, caplog):
    def fail(*_, **__):
        raise ImportError("No module named 'onnxscript'")

    monkeypatch.setattr(saver, "export_policy", fail)
    outcome = runs.learn(config_of(trainer, checkpoint_interval=100))
    assert outcome.finished
    assert outcome.behaviors["Agent"].model is None
    assert runs.step() > 200
    assert f"mla-onnx export {runs.numbered()[-1]} -o " in caplog.text


@pytest.fixture
def disk(monkeypatch):
    """While `disk.full`, each write stops half way."""

    class Disk:
        full = False

    def write_bytes(path, data):
        original(path, data[: len(data) // 2] if Disk.full else data)
        if Disk.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    return Disk


@pytest.mark.parametrize("trainer", GUARDED)
def test_a_full_disk_loses_no_earlier_checkpoint(runs, trainer, disk, monkeypatch):
    def fill(_):
        before.update(runs.digest(suffixes=(".pt", ".onnx", ".json", ".tmp")))
        disk.full = True

    before = {}
    on_checkpoint(monkeypatch, 2, fill)
    with pytest.raises(files.WriteError, match="space"):
        runs.learn(config_of(trainer, checkpoint_interval=80, keep_checkpoints=1))
    assert runs.digest(suffixes=(".pt", ".onnx", ".json", ".tmp")) == before
    disk.full = False
    assert runs.learn(config_of(trainer), resume=True).finished


def test_a_disk_that_is_full_for_a_while_costs_only_those_checkpoints(runs, disk, monkeypatch):
    on_checkpoint(monkeypatch, 1, lambda _: setattr(disk, "full", True))
    on_checkpoint(monkeypatch, 2, lambda _: setattr(disk, "full", False))
    assert runs.learn(config_of("ppo", checkpoint_interval=80)).finished
    assert checkpoint_step(load_checkpoint(runs.numbered()[0])) > 80


def test_a_brief_file_lock_is_waited_out(runs, monkeypatch):
    def replace(source, target):
        if target not in refused:
            refused.add(target)
            raise PermissionError(errno.EACCES, "in use by another process")
        original(source, target)

    original, refused = os.replace, set()
    monkeypatch.setattr(os, "replace", replace)
    outcome = runs.learn(config_of("ppo"))
    assert outcome.behaviors["Agent"].model.resolve() in refused
    assert runs.step() > 200


def test_stock_sac_keeps_its_replay_and_survives_a_truncated_one(runs, caplog):
    config = config_of("sac", max_steps=60, hyperparameters={"save_replay_buffer": True})
    runs.learn(config, stock_sac=True)
    assert "Optimizer:q_network" in runs.checkpoint()
    assert "mla_toolkit:sac" not in runs.checkpoint()
    replay = runs.latest.with_name("last_replay_buffer.hdf5")
    replay.write_bytes(replay.read_bytes()[:1000])
    assert runs.learn(config, stock_sac=True, validate=False, resume=True).finished
    assert "replay of Agent starts empty" in caplog.text


class Collapsing(Task):
    """Pays 1 a step from the 300th step to the 600th, and nothing before or after."""

    steps = 0

    def reset(self):
        return Percept([np.zeros(4, np.float32)])

    def step(self, continuous, discrete):
        self.steps += 1
        return Outcome(self.reset(), float(300 <= self.steps < 600), self.steps % 5 == 0)


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["ppo", "tuned"])
def test_the_best_model_outlives_a_collapse_and_a_resume(runs, trainer):
    outcome = runs.learn(config_of(trainer, max_steps=900), Scene.of("Agent", SPEC, Collapsing))
    best, trained = runs.latest.with_name("best.pt"), outcome.behaviors["Agent"]
    assert 400 <= checkpoint_step(load_checkpoint(best)) <= 600
    assert is_model_of(trained.best_model, best)
    assert not is_model_of(trained.model, best)
    before = best.read_bytes()
    runs.learn(config_of(trainer, max_steps=1150), Scene.of("Agent", SPEC, Collapsing), resume=True)
    assert best.read_bytes() == before


def test_a_lucky_start_and_an_easier_lesson_do_not_stay_best():
    with fresh_run_state():
        best = BestSoFar("Agent", dict)
        best.add_episode(100.0, step=1)
        best.judge(step=1)
        for step in range(2, RECENT_EPISODES + 1):
            best.add_episode(1.0, step)
        assert best.record["steps"] == RECENT_EPISODES
        status.entry("size")["lesson_num"] = 1
        for _ in range(JUDGED_EVERY):
            best.add_episode(-1.0, step=99)
        assert (best.record["steps"], best.record["reward"]) == (99, -1.0)


def test_a_snapshot_shares_nothing_and_keeps_no_buffer_behind_a_view():
    layer = torch.nn.Linear(2, 2)
    layer.bias.data = torch.zeros(1000)[:2]
    state = snapshot({"layer": layer})
    layer.bias.data.fill_(float("nan"))
    assert first_non_finite(state) is None
    assert first_non_finite(snapshot({"layer": layer})) == "layer/bias"
    assert state["layer"]["bias"].untyped_storage().nbytes() == 8
    assert state["layer"]._metadata == layer.state_dict()._metadata


@pytest.mark.parametrize(("package", "barracuda"), [("2.0.1", True), ("3.0.0", False)])
def test_entities_are_laid_out_for_the_games_package(runs, package, barracuda):
    sensors = [{"name": "Entities", "shape": [3, 4]}]
    source = spec_of(package_version=package, observations=sensors, continuous=1)
    runs.learn(config_of("ppo", max_steps=40), source)
    assert bool(read_model(runs.run / "Agent.onnx").barracuda_inputs) == barracuda

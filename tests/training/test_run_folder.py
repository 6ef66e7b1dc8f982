"""--force, and every way in which a run can stop before it has anything to save."""

import pytest
from mlagents.trainers.settings import CheckpointSettings

from mla_toolkit import files
from mla_toolkit.api.learn import InvalidRun
from mla_toolkit.errors import ToolkitError
from mla_toolkit.training.run_folder import RunFolder
from mla_toolkit.unity.live.player_errors import PlayerDied
from tests.support.players import spec_of
from tests.training.runs import CONTINUOUS, config_of, same_weights

SHORT = config_of("ppo", max_steps=60)
LATE_STRANGER = {
    "behaviors": CONTINUOUS["behaviors"]
    | spec_of("Other", continuous=1, appears_at=25)["behaviors"]
}
FALSE_STARTS = {
    "a bad config": (config_of("ppo", time_horizon=-1), CONTINUOUS, InvalidRun),
    "a behavior not in the config": (SHORT, spec_of("Other", continuous=1), InvalidRun),
    "one that appears late": (config_of("ppo", max_steps=10**6), LATE_STRANGER, InvalidRun),
    "a player that dies": (
        SHORT,
        spec_of(continuous=2, faults=[{"kind": "crash", "step": 0}]),
        PlayerDied,
    ),
}


def fake_run(folder, text):
    files.write_text(folder / "Agent" / "checkpoint.pt", text)


def contents(results):
    return sorted(path.read_text(encoding="utf-8") for path in results.rglob("checkpoint.pt"))


def folder_of(runs, **settings):
    return RunFolder(CheckpointSettings(run_id="run", results_dir=str(runs.results), **settings))


def test_force_keeps_the_previous_run_as_the_one_backup(runs):
    fake_run(runs.results / "run.backup", "older")
    fake_run(runs.run, "previous")
    previous = runs.digest(runs.run)
    runs.learn(SHORT, force=True)
    assert runs.digest(runs.results / "run.backup") == previous
    assert sorted(path.name for path in runs.results.iterdir()) == ["run", "run.backup"]
    assert runs.step() > 60


def test_force_on_a_run_that_saved_nothing_keeps_the_real_backup(runs):
    fake_run(runs.results / "run.backup", "real")
    (runs.run / "run_logs").mkdir(parents=True)
    backup = runs.digest(runs.results / "run.backup")
    runs.learn(SHORT, force=True)
    assert runs.digest(runs.results / "run.backup") == backup


@pytest.mark.parametrize("flag", ["force", "resume"])
@pytest.mark.parametrize("case", FALSE_STARTS)
def test_a_false_start_changes_no_existing_run(runs, case, flag):
    runs.learn(SHORT)
    fake_run(runs.results / "run.backup", "older")
    files.write_text(runs.run / "run_logs" / "Player-0.log", "of the earlier run")
    before = runs.digest()
    config, source, error = FALSE_STARTS[case]
    with pytest.raises(error):
        runs.learn(config, source, **{flag: True})
    assert runs.digest() == before


@pytest.mark.parametrize("case", [case for case in FALSE_STARTS if "late" not in case])
def test_a_false_start_leaves_no_folder_to_force(runs, case):
    config, source, error = FALSE_STARTS[case]
    with pytest.raises(error):
        runs.learn(config, source)
    assert not runs.results.exists()


def test_a_new_run_stopped_by_a_late_behavior_keeps_what_it_learned(runs):
    config, source, error = FALSE_STARTS["one that appears late"]
    with pytest.raises(error):
        runs.learn(config, source)
    assert runs.step() >= 80


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_between_any_two_renames_of_force_leaves_the_previous_run(
    runs, renames, monkeypatch
):
    class Killed(BaseException):
        pass

    def replace(source, target):
        if not next(allowed, False):
            raise Killed
        original(source, target)

    fake_run(runs.results / "run.backup", "older")
    fake_run(runs.run, "previous")
    original, allowed = files.replace, iter([True] * renames)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(files, "replace", replace)
        patch.setattr(RunFolder, "_roll_back", lambda _: None)
        folder_of(runs, force=True).__enter__()
        raise Killed
    assert contents(runs.results) == ["older", "previous"]
    (runs.results / ".run.lock").unlink(missing_ok=True)  # its process, this one, is still alive
    with folder_of(runs, force=True) as folder:
        folder.commit()
    assert contents(runs.results) == contents(runs.results / "run.backup") == ["previous"]


def test_force_can_initialize_from_the_run_that_it_replaces(runs):
    runs.learn(config_of("ppo"))
    trained = runs.checkpoint()["Policy"]
    runs.learn(
        config_of("ppo", max_steps=1), validate=False, force=True, initialize_from="run", seed=1
    )
    assert same_weights(runs.checkpoint()["Policy"], trained)


def test_a_run_that_is_being_trained_is_left_alone(runs):
    with folder_of(runs), pytest.raises(ToolkitError, match="is being trained by process"):
        runs.learn(SHORT, force=True)


def test_a_run_that_is_being_trained_can_be_watched(runs):
    with folder_of(runs):
        before = runs.digest()
        with folder_of(runs, resume=True, inference=True):
            pass
        assert runs.digest() == before


@pytest.mark.parametrize("run_id", ["", ".", "..", "run/.."])
def test_a_run_id_that_names_more_than_a_run_is_refused(runs, run_id):
    fake_run(runs.run, "kept")
    with pytest.raises(ToolkitError, match="holds more than a run"):
        runs.learn(SHORT, validate=False, force=True, run_id=run_id)
    assert contents(runs.run) == ["kept"]


def test_an_existing_run_needs_a_flag_and_a_missing_one_cannot_resume(runs):
    with pytest.raises(ToolkitError, match="no run"):
        runs.learn(SHORT, validate=False, resume=True)
    fake_run(runs.run, "kept")
    with pytest.raises(ToolkitError, match="exists already"):
        runs.learn(SHORT, validate=False)


def force(runs, text):
    with folder_of(runs, force=True) as folder:
        fake_run(runs.run, text)
        folder.commit()


@pytest.mark.parametrize("is_a_run_too", [False, True])
def test_force_touches_no_other_run_and_no_file_of_the_user(runs, is_a_run_too):
    for inner in ("run/a", "run/deep/b", "run.backup/c"):
        fake_run(runs.results / inner, inner)
        (runs.results / inner / "run_logs").mkdir()
    for name in ("notes.txt", "shipped.onnx"):
        files.write_text(runs.run / name, "mine")
    others = runs.digest()
    if is_a_run_too:
        fake_run(runs.run, "first")
    before = runs.digest()
    with folder_of(runs, force=True):
        fake_run(runs.run, "a false start")
    assert runs.digest() == before
    for text in ("second", "third", "fourth"):
        force(runs, text)
    assert others.items() <= runs.digest().items()
    assert contents(runs.run / "Agent") + contents(runs.results / "run.backup" / "Agent") == [
        "fourth",
        "third",
    ]


def test_force_spares_a_run_that_is_named_like_the_backup(runs):
    runs.learn(SHORT, run_id="run.backup")
    fake_run(runs.run, "previous")
    before = runs.digest()
    with pytest.raises(ToolkitError, match="a run of its own"):
        runs.learn(SHORT, force=True)
    assert runs.digest() == before


def test_force_writes_through_a_link_and_leaves_it(runs):
    elsewhere = runs.folder / "big disk" / "kart"
    runs.learn(SHORT, results_dir=str(elsewhere.parent), run_id="kart")
    runs.results.mkdir()
    try:
        runs.run.symlink_to(elsewhere, target_is_directory=True)
    except OSError:
        pytest.skip("this account may not make links")
    before = runs.digest(elsewhere.parent)
    with folder_of(runs, force=True):
        pass
    assert runs.digest(elsewhere.parent) == before
    previous = runs.digest(elsewhere)
    runs.learn(config_of("ppo"), validate=False, force=True, initialize_from="run")
    assert runs.run.is_symlink() and runs.step() > 200
    assert runs.digest(elsewhere.with_name("kart.backup")) == previous

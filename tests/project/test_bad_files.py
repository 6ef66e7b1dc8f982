import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mla_toolkit.config.document import Lines
from mla_toolkit.errors import ToolkitError
from mla_toolkit.unity.project import prefabs
from mla_toolkit.unity.project.reader import read_project
from mla_toolkit.unity.text_file import TextFile
from tests.project.builder import File, Game, dependencies

CONFLICT = "<<<<<<< HEAD\n  m_Name: A\n=======\n  m_Name: B\n>>>>>>> theirs\n"
BINARY = b"\0\0\x12\x34\0\0\0\x166000.0.28f1\0" + bytes(range(256))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (BINARY, "Force Text"),
        (File("").text + CONFLICT, r"Main.unity:3:1.*merge-conflict"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("", "holds no Unity objects"),
        (File("").text + "--- !u!1 &1\nGameObject:\n", "No Behavior Parameters"),
    ],
)
def test_a_scene_that_cannot_be_read(game, content, words):
    scene = game.asset("Main.unity", content)
    for path in (scene, game.root):
        with pytest.raises(ToolkitError, match=words):
            read_project(path)


def test_bad_files_do_not_hide_the_good_ones(game):
    game.file().agent()
    game.asset("Old.unity", BINARY)
    game.asset("Older.unity", BINARY)
    game.file("Merged.prefab").text += CONFLICT
    assert game.found() == ["error merge-conflict"]
    assert any("Older.unity and Old.unity" in item for item in game.check().unchecked)
    game.build("Old.unity")
    assert game.found() == ["error merge-conflict", "warning unreadable-asset"]


def test_prefabs_in_a_cycle(game):
    first = game.file("A.prefab")
    first.instance("B.prefab", parent=first.agent())
    game.file("B.prefab").instance("A.prefab")
    game.file().instance("A.prefab")
    (finding,) = game.check().findings
    assert (finding.rule, finding.severity.value) == ("cyclic-prefab", "error")
    assert "A.prefab > B.prefab > A.prefab" in finding.message
    assert game.behavior().incomplete


def test_a_cycle_without_agents(game):
    game.file("A.prefab").instance("A.prefab")
    with pytest.raises(ToolkitError, match="cycle"):
        game.read()
    game.file().agent()
    assert game.found() == ["warning cyclic-prefab"]


def test_a_scene_whose_only_prefab_is_missing(game):
    game.file().instance("Gone.prefab", (1, "m_Name", "Kart"))
    with pytest.raises(ToolkitError, match="'Kart' is an instance of a missing prefab"):
        game.read()


def test_behavior_parameters_without_their_game_object(game):
    scene = game.file()
    scene.agent()
    lost = scene.agent("Lost")
    scene.text = scene.text.replace(f"&{lost.id}\n", "&5\n")
    assert game.found() == ["warning dangling-reference"]


def test_parents_in_a_loop_do_not_hang(game):
    scene = game.file()
    kart = scene.agent()
    scene.text = scene.text.replace("{fileID: 0}", f"{{fileID: {kart.transform}}}", 1)
    scene.agent("Sound")
    assert game.behavior().owner == "Sound"


def test_nesting_that_multiplies_is_refused(game, monkeypatch):
    monkeypatch.setattr(prefabs, "MOST_OBJECTS", 1000)
    game.file("0.prefab").agent()
    for level in range(1, 12):
        prefab = game.file(f"{level}.prefab")
        for _ in range(4):
            prefab.instance(f"{level - 1}.prefab")
    with pytest.raises(ToolkitError, match="more than 1,000 objects"):
        game.read("11.prefab")


def test_nesting_that_is_too_deep_is_refused(game):
    game.file("0.prefab").agent()
    for level in range(1, 100):
        game.file(f"{level}.prefab").instance(f"{level - 1}.prefab")
    with pytest.raises(ToolkitError, match="more than 64 deep"):
        game.read("99.prefab")


@pytest.mark.parametrize("bad", ["zz", "0100", "{a: b}"])
def test_a_damaged_value_is_named_with_its_line(game, bad):
    scene = game.file()
    scene.agent()
    scene.text = scene.text.replace("BranchSizes: ", f"BranchSizes: {bad}")
    with pytest.raises(ToolkitError, match=r"Main.unity:\d+:20: .*BranchSizes is"):
        game.read()


JUNK = ["", "-1", "9" * 30, "{", "[", "'", '"\\', "- ", "\n", ": ", "\n--- !u!1 &1", "\n  - x"]


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(JUNK)), max_size=8))
def test_damage_never_gives_a_traceback(tmp_path_factory, edits):
    game = Game(tmp_path_factory.mktemp("game"))
    prefab, scene = game.file("Kart.prefab"), game.file()
    kart = prefab.agent(branches=[2])
    prefab.rays(prefab.game_object("Eye", kart))
    scene.instance("Kart.prefab", (kart.parameters, "TeamId", 1), removed=[kart.agent])
    for index, (where, length, junk) in enumerate(edits):
        file = (prefab, scene)[index % 2]
        at = int(where * len(file.text))
        file.text = file.text[:at] + junk + file.text[at + length :]
    try:
        assert all(finding.message for finding in game.check().findings)
    except ToolkitError as error:
        assert error.help


def test_library_is_never_walked(game, monkeypatch):
    game.file().agent()
    hidden = File("Cached.unity")
    hidden.agent(m_BehaviorName="Cached")
    for folder in ("Library/PackageCache/x/Assets", "Temp", "Assets/Samples~", "Assets/.old"):
        game.write(f"{folder}/Cached.unity", hidden.text)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    assert list(game.read().behaviors) == ["Racecar"]
    assert listed
    assert not any("Library" in path for path in listed)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_linked_folders_are_walked_once(game):
    game.file().agent()
    (game.root / "Assets" / "Loop").symlink_to(game.root / "Assets")
    assert len(game.read().unity_files) == 1


def test_the_root_is_found_from_above_and_below(game):
    game.file("Packs/Assets/Main.unity").instance("Kart.prefab")
    game.file("Kart.prefab").agent()
    root = game.save()
    for path in (root.parent, root / "Assets", root / "Assets/Packs/Assets/Main.unity"):
        assert read_project(path).root == root


def test_an_empty_path_is_not_the_working_folder():
    with pytest.raises(ToolkitError, match="empty"):
        read_project("")


def test_paths_that_are_no_project(tmp_path):
    (tmp_path / "notes.txt").touch()
    for name, words in (
        ("none", "does not exist"),
        ("notes.txt", "not a Unity"),
        ("", "no Assets"),
    ):
        with pytest.raises(ToolkitError, match=words):
            read_project(tmp_path / name)


@pytest.mark.parametrize(
    ("asked", "files", "version"),
    [
        ("2.0.1", {"Packages/packages-lock.json": dependencies({"version": "3.0.0"})}, "3.0.0"),
        ("4.0.0", {"Packages/packages-lock.json": dependencies({"version": "3.0.0"})}, "4.0.0"),
        ("file:../local", {"local/package.json": {"version": "3.0.0-exp.1"}}, "3.0.0-exp.1"),
        ("2.0.1", {"Packages/com.unity.ml-agents/package.json": {"version": "4.0.0"}}, "4.0.0"),
        ("file:D:/elsewhere", {}, None),
        ("2.0.1", {"Packages/manifest.json": []}, None),
    ],
)
def test_package_version(tmp_path, asked, files, version):
    game = Game(tmp_path, package=asked)
    game.file().agent()
    for name, content in files.items():
        game.write(name, json.dumps(content))
    assert game.read().package_version == version


def test_a_folder_that_cannot_be_opened_is_not_counted_as_checked(game, monkeypatch):
    game.code("Kart", "")
    game.file().agent(script="Kart.cs", size=0, continuous=0, requester=False)
    assert game.found() == ["error no-decision-requests"]
    game.write("Assets/Locked/Turns.cs", "class Turns { void Next() { kart.RequestDecision(); } }")
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("Locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    report = game.check()
    assert not report.findings
    assert any("Locked, which cannot be opened (Permission" in item for item in report.unchecked)


@given(st.text("a\n\r", max_size=30), st.integers(0, 3), st.data())
def test_places_agree_with_those_in_configs(text, blocks, data):
    file = TextFile(Path("Main.unity"), "line\n" * 819 * blocks + text)
    offset = data.draw(st.integers(max(0, len(file.text) - 40), len(file.text)))
    assert file.place(offset, 3) == Lines(file.name, file.text).place(offset, offset + 3)

import pytest

from mla_toolkit.unity.project import guids
from tests.project.builder import File, Node, packed, reference

SIZE = "m_BrainParameters.VectorObservationSize"
BRANCHES = "m_BrainParameters.m_ActionSpec.BranchSizes.Array"
VECTOR = ("VectorSensor_size2", (2,))


def nested(instance, target):
    return (instance ^ target) & (2**63 - 1)


def test_an_instance_points_at_the_prefabs_line(game):
    game.file("Kart.prefab").agent(branches=[1])
    game.file().instance("Kart.prefab")
    behavior = game.behavior("Main.unity")
    assert (behavior.owner, behavior.spec.continuous, behavior.spec.branches) == ("Kart", 2, (1,))
    assert behavior.actions_place.file.endswith("Kart.prefab")
    assert behavior.actions_place.excerpt.strip() == "BranchSizes: 01000000"


@pytest.mark.parametrize(
    ("changes", "branches"),
    [
        ({"size": 0}, ()),
        ({"data[1]": 7}, (3, 7)),
        ({"data[2]": 5, "size": 3}, (3, 2, 5)),
        ({"size": 1, "data[1]": 9}, (3,)),
    ],
)
def test_array_overrides(game, changes, branches):
    kart = game.file("Kart.prefab").agent(branches=[3, 2])
    overrides = [(kart.parameters, f"{BRANCHES}.{key}", value) for key, value in changes.items()]
    game.file().instance("Kart.prefab", *overrides)
    behavior = game.behavior()
    assert behavior.spec.branches == branches
    assert behavior.actions_place.file.endswith("Main.unity")


def test_outer_overrides_win_through_a_variant_and_a_nesting(game):
    kart = game.file("Kart.prefab").agent()
    fast = game.file("Fast.prefab").instance(
        "Kart.prefab", (kart.parameters, SIZE, 3), (kart.parameters, "TeamId", 4)
    )
    area = game.file("Area.prefab")
    placed = area.instance("Fast.prefab", parent=area.game_object("Area"))
    target = nested(placed, nested(fast, kart.parameters))
    game.file().instance("Area.prefab", (target, SIZE, 5), (12345, SIZE, 9))
    assert game.behavior("Area.prefab").spec.observations[0].shape == (3,)
    behavior = game.behavior("Main.unity")
    assert (behavior.spec.observations[0].shape, behavior.teams) == ((5,), (4,))


def test_removed_components_and_objects(game):
    prefab = game.file("Kart.prefab")
    kart = prefab.agent()
    front = prefab.rays(kart, "Front")
    mast = prefab.game_object("Mast", kart)
    prefab.rays(prefab.game_object("Eye", mast), "Back")
    game.file().instance("Kart.prefab", removed=[front], removed_objects=[mast.id])
    assert len(game.behavior("Kart.prefab").spec.observations) == 3
    assert game.sensors() == [VECTOR]


def test_added_components_and_children(game):
    kart = game.file("Kart.prefab").agent()
    eye = game.file("Eye.prefab")
    eye.rays(eye.game_object("Eye"), "C")
    scene = game.file()
    placed = scene.placeholder(scene.instance("Kart.prefab"), "Kart.prefab", kart)
    scene.rays(placed, "A")
    scene.rays(scene.game_object("Child", placed), "B")
    scene.instance("Eye.prefab", parent=placed)
    assert [name for name, _ in game.sensors()] == ["A", "B", "C", VECTOR[0]]


@pytest.mark.parametrize("active", [0, 1])
def test_an_agent_below_an_instance_of_scenery(game, active):
    floor = game.file("Floor.prefab").game_object("Floor")
    scene = game.file()
    instance = scene.instance("Floor.prefab", (floor.id, "m_IsActive", active))
    scene.agent(on=scene.game_object("Kart", scene.placeholder(instance, "Floor.prefab", floor)))
    assert game.behavior().trainable == bool(active)


def test_inactive_children_are_left_out_and_disabled_sensors_are_not(game):
    scene = game.file()
    kart = scene.agent(size=0)
    scene.rays(kart, "Disabled", m_Enabled=0)
    scene.rays(scene.game_object("Eye", scene.game_object("Off", kart, active=0)), "Hidden")
    assert game.sensors() == [("Disabled", (9,))]


def test_child_sensors_can_be_switched_off(game):
    scene = game.file()
    scene.rays(scene.game_object("Eye", scene.agent(m_UseChildSensors=0)))
    assert game.sensors() == [VECTOR]


def test_a_derived_id_may_equal_one_that_the_scene_uses(game):
    kart = game.file("Kart.prefab").agent()
    scene = game.file()
    clash = nested(scene.instance("Kart.prefab"), kart.id)
    other = scene.agent("Other", m_BehaviorName="Second")
    scene.text = scene.text.replace(str(other.id), str(clash))
    assert {name: b.owner for name, b in game.read().behaviors.items()} == {
        "Racecar": "Kart",
        "Second": "Other",
    }


def test_an_agent_added_to_a_mesh_file_is_complete(game):
    game.asset("Car.fbx", b"\0mesh")
    scene = game.file()
    root = Node(919132149155446097, -8679921383154817045)
    kart = scene.placeholder(scene.instance("Car.fbx", (root.id, "m_Name", "Car")), "Car.fbx", root)
    scene.agent(on=kart)
    scene.rays(scene.game_object("Eye", kart))
    behavior = game.behavior()
    assert (behavior.owner, len(behavior.spec.observations), behavior.incomplete) == ("Car", 2, ())


def test_a_missing_child_prefab_leaves_the_observations_open(game):
    scene = game.file()
    scene.instance("Gone.prefab", (1, "m_Name", "Turret"), parent=scene.agent())
    behavior = game.behavior()
    assert "'Turret'" in behavior.unknown_observations[0]
    assert "missing" in behavior.unknown_observations[0]
    assert game.found() == ["info dangling-reference"]


@pytest.mark.parametrize(
    ("brain", "actions"),
    [
        ({"vectorActionSize": packed([3]), "vectorActionSpaceType": 1}, (3, ())),
        ({"VectorActionSize": packed([3, 2]), "VectorActionSpaceType": 0}, (0, (3, 2))),
        ({"VectorActionSize": "03000000", "hasUpgradedBrainParametersWithActionSpec": 1}, (0, ())),
        ({"VectorActionSize": "03000000", "m_ActionSpec": {"m_NumContinuousActions": 4}}, (4, ())),
        ({}, (0, (1,))),
    ],
)
def test_legacy_fields(game, brain, actions):
    game.file().agent(m_BrainParameters={"vectorObservationSize": 6, **brain}, m_TeamID=2)
    behavior = game.behavior()
    assert (behavior.spec.continuous, behavior.spec.branches) == actions
    assert (behavior.spec.observations[0].shape, behavior.teams) == ((6,), (2,))


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("'It''s: here'", "It's: here"),
        (r'"\u30AB\u30FC\u30C8 \uD83D\uDE97"', "カート 🚗"),
        ("a very long\n    folded name", "a very long folded name"),
        ("0100", "0100"),
        ("true", "true"),
    ],
)
def test_names_stay_text(game, written, name):
    game.file().agent(m_BehaviorName=written)
    assert list(game.read().behaviors) == [name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(game, encoding):
    scene = File("Main.unity")
    scene.agent(branches=[2, 3])
    game.asset(scene.name, scene.text.replace("\n", "\r\n").encode(encoding))
    assert game.behavior().spec.branches == (2, 3)


def test_a_prefab_that_a_script_spawns_belongs_to_its_scene(game):
    game.file("Kart.prefab").agent(branches=[1])
    game.file("Unused.prefab").agent(branches=[4])
    scene = game.file()
    scene.script(scene.game_object("Spawner"), "f" * 32, prefab=reference(5, "Kart.prefab"))
    (behavior,) = game.selection("Racecar").variants
    assert (behavior.spec.branches, behavior.teams) == ((1,), None)


def test_references_are_followed_into_nested_prefabs(game):
    prefab = game.file("Body.prefab")
    hips = prefab.agent("Hips", size=0)
    body = prefab.component(hips, 54)
    prefab.component(prefab.game_object("Leg", hips), 54)
    prefab.script(hips, guids.RIGIDBODY_SENSOR, RootBody=reference(body), sensorName="")
    game.file("Variant.prefab").instance("Body.prefab", (hips.id, "m_Name", "Walker"))
    game.file().instance("Variant.prefab")
    assert game.sensors() == [("PhysicsBodySensor:Walker", (7,))]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("Big Kart", "Big Kart"),
        ("'Kart: 1'", "Kart: 1"),
        ('"\\uAC00"', "\uac00"),
        ("A long\n        name", "A long name"),
    ],
)
def test_overrides_read_the_same_however_they_are_written(game, written, name):
    kart = game.file("Kart.prefab").agent()
    overrides = (kart.id, "m_Name", written), (kart.parameters, SIZE, 7)
    game.file().instance("Kart.prefab", *overrides)
    behavior = game.behavior("Main.unity")
    assert (behavior.owner, behavior.spec.observations[0].shape) == (name, (7,))

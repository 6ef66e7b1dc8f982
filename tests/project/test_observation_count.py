import pytest

from mla_toolkit.unity.scripts.frame import Script
from mla_toolkit.unity.scripts.observations import count_observations
from tests.project.builder import USINGS

MEMBERS = """
    enum Item { Sword, Bow, Count }
    const int Rays = 2 * 3;
    public Transform target;
    public Transform[] wheels;
    public List<Transform> goals;
    public bool useVelocity = true;
    public bool unsaved = true;
    public int changing = 3;
    public Stats stats;
    public Foreign foreign;
    Rigidbody body;
    Rigidbody2D flat;
    float speed;
    float[] hits = new float[Rays];
    List<float> history = new List<float> { 1f };
    Vector2 Heading => default;
    Vector3 ToGoal() => target.position - transform.position;
    void Grow() { changing++; }
    void AddPose(Transform t, VectorSensor into) { into.AddObservation(t.rotation); }
    void Add(VectorSensor s, float value) { s.AddObservation(value); }
    void Add(VectorSensor s, Vector3 value) { s.AddObservation(value); }
    void Forever(VectorSensor s) { s.AddObservation(1); Forever(s); }
"""
SAVED = {"useVelocity": 0, "changing": 3, "wheels": ["{fileID: 1}"] * 4, "goals": ["{fileID: 1}"]}


def count(game, saved=None):
    game.file().agent(script="Kart.cs", saved=saved or {})
    project = game.read()
    (agent,) = project.stages[0].agents
    counted = count_observations(Script(project.codebase, agent.script, agent.saved_value))
    return counted and counted.values


def count_body(game, body):
    game.code("Stats", "public Vector2 x; public float Health() => 1;", base="MonoBehaviour")
    game.code("Kart", f"{MEMBERS}\n{collect(body)}")
    return count(game, SAVED)


def collect(body):
    return f"public override void CollectObservations(VectorSensor s)\n{{\n{body}\n}}"


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("speed / 2f", 1),
        ("speed > 0 && !unsaved", 1),
        ("(int)Item.Bow - 4", 1),
        ("unsaved ? foreign.a : 0f", 1),
        ("this.transform.localPosition", 3),
        ("(target.position - transform.position).normalized", 3),
        ("foreign.transform.position.x - foreign.left", 1),
        ("(Vector2)transform.position", 2),
        ("transform.rotation", 4),
        ("transform.rotation * Vector3.forward", 3),
        ("transform.rotation.eulerAngles / 180f - Vector3.one", 3),
        ("transform.InverseTransformDirection(body.linearVelocity)", 3),
        ("body.angularVelocity", 3),
        ("flat.angularVelocity", 1),
        ("flat.velocity", 2),
        ("GetComponent<Rigidbody2D>().position", 2),
        ("Vector3.Distance(foreign.a, foreign.b)", 1),
        ("UnityEngine.Mathf.Clamp01(foreign.a)", 1),
        ("new Vector2(speed, speed) * Time.deltaTime", 2),
        ("goals[0].forward", 3),
        ("Heading", 2),
        ("ToGoal()", 3),
        ("StepCount / (float)MaxStep", 1),
        ("stats.x", 2),
        ("stats.Health()", 1),
        ("hits", 6),
        ("new[] { 1f, speed }", 2),
        ("foreign.velocity", None),
        ("speed * foreign.direction", None),
        ("foreign.Read()", None),
        ("history", None),
    ],
)
def test_the_size_of_an_expression(game, expression, values):
    assert count_body(game, f"s.AddObservation({expression});") == values


ONE, THREE = "s.AddObservation(speed);", "s.AddObservation(Vector3.zero);"


@pytest.mark.parametrize(
    ("body", "values"),
    [
        (f'// {ONE}\n/* {ONE} */ Debug.Log("{ONE}"); {THREE}', 3),
        ("s.AddOneHotObservation(changing, (int)Item.Count);", 2),
        ("var v = ToGoal(); var w = v.x; s.AddObservation(v); s.AddObservation(w);", 4),
        ("Vector2 speed = target.position; s.AddObservation(speed);", 2),
        ("{ var a = 1f; s.AddObservation(a); } { var a = Heading; s.AddObservation(a); }", 3),
        (f"for (int i = 1; i <= Rays; ++i) {{ {ONE} for (var j = 0; j < 2; j++) {ONE} }}", 18),
        ("for (int i = 0; i < hits.Length; i++) s.AddObservation(hits[i]);", 6),
        ("foreach (var wheel in wheels) AddPose(wheel, s);", 16),
        (f"if (speed > 0) {{ {ONE} {ONE} {ONE} }} else {THREE}", 3),
        (f"if (!target) {{ {THREE} return; }} s.AddObservation(target.position);", 3),
        (f"{ONE} if (useVelocity) {THREE}", 1),
        (f"base.CollectObservations(s);\n#region Own\n{ONE}\n#endregion", 1),
        (f"{ONE} goals.ForEach(goal => {{ return; }}); {ONE}", 2),
        (f"if (unsaved) {ONE}", None),
        (f"if (!target) return; {ONE}", None),
        (f"for (int i = 0; i < changing; i++) {ONE}", None),
        (f"for (int i = 0; i < 4; i += 2) {ONE}", None),
        (f"for (int i = 0; i < 4; i++) {{ {ONE} i++; }}", None),
        (f"for (int i = 0; i < 4; i++) {{ if (i == 2) continue; {ONE} }}", None),
        (f"for (int i = 0; i < 4; i++) if (i < 2) {ONE}", None),
        (f"foreach (var goal in goals) {ONE}", None),
        (f"while (speed > 0) {ONE}", None),
        (f"switch (changing) {{ case 0: {ONE} break; }}", None),
        (f"{ONE}\n#if UNITY_EDITOR\n{ONE}\n#endif", None),
        (f"void Twice() {{ {ONE} }} Twice(); Twice();", None),
        ("goals.ForEach(goal => s.AddObservation(goal.position));", None),
        ("foreign.Observe(s);", None),
        ("var alias = s; alias.AddObservation(1);", None),
        ("s.AddPose(transform);", None),
        ("Add(s, speed);", None),
        ("Forever(s);", None),
    ],
)
def test_the_count_of_a_method(game, body, values):
    assert count_body(game, body) == values


def test_a_long_chain_of_locals_is_typed_once(game):
    chain = "".join(f"var v{i + 1} = v{i} + v{i};" for i in range(60))
    assert count_body(game, f"var v0 = Heading; {chain} s.AddObservation(v60);") == 2


def test_inheritance_and_partial_classes(game):
    helper = "protected {} void More(VectorSensor s) {{ {} }}"
    game.code("Base", collect(f"{ONE} More(s);") + helper.format("virtual", ONE) + "float speed;")
    first = "partial class Kart : Base { " + collect("base.CollectObservations(s); Eyes(s);") + "}"
    second = helper.format("override", THREE) + "void Eyes(VectorSensor s) => s.AddObservation(1);"
    game.asset("Kart.cs", f"{USINGS}namespace Race {{ {first} }}")
    game.asset("Kart.Eyes.cs", f"namespace Race;\npartial class Kart {{ {second} }}")
    game.asset("Old/Kart.cs", f"namespace Old {{ class Kart : Agent {{ {collect(THREE)} }} }}")
    assert count(game) == 1 + 3 + 1


@pytest.mark.parametrize(
    ("size", "found", "words"),
    [
        (3, [], ""),
        (2, ["error observation-count-mismatch"], "drops the last 1 value"),
        (0, ["error observation-count-mismatch"], "NullReferenceException"),
        (8, ["warning observation-count-mismatch"], "pads the other 5 values"),
    ],
)
def test_the_count_against_space_size(game, size, found, words):
    game.code("Kart", "// Größe\n" + collect(THREE))
    game.file().agent(script="Kart.cs", size=size, stacks=2, continuous=0)
    assert game.found() == found
    for finding in game.check().findings:
        assert words in finding.message
        assert finding.help.endswith("Space Size to 3.")
        assert (finding.place.line, finding.place.column) == (6, 22)


@pytest.mark.parametrize(
    ("body", "base", "why"),
    [
        (collect(THREE) + "void Broken( {", "Agent", "does not parse"),
        (collect(THREE), "AgentFromAPackage", "not in the project"),
        (collect(THREE), "Kart", "not in the project"),
        (
            collect("s.AddObservation(" + "(" * 3000 + "1" + " + 1)" * 3000 + ");"),
            "Agent",
            "deeply",
        ),
    ],
    ids=["syntax", "foreign base", "own base", "deep"],
)
def test_code_that_cannot_be_followed_is_said_to_be_unchecked(game, body, base, why):
    game.code("Kart", body, base)
    game.file().agent(script="Kart.cs")
    report = game.check()
    assert not report.findings
    assert any(why in item for item in report.unchecked)

import pytest

from mla_toolkit.unity.project import guids
from tests.project.builder import guid_of

INDEX, UNREAD = "error action-index-out-of-range", "warning unread-action"
THRESHOLD = "warning unreachable-action-threshold"
BOTH = "Drive(a.ContinuousActions[0], a.ContinuousActions[1]);"
MEMBERS = """
    enum Axis { Steer, Gas, Brake }
    const int Gas = 1;
    const float Full = 1f;
    public bool discrete;
    bool dead;
    float held;
    void Die() { dead = true; }
    void Move(ActionSegment<float> c) { Drive(c[0], c[2]); }
    void Fire(float trigger) { if (trigger >= Full) Shoot(); }
"""


def found(game, code, trainer="ppo", parameters=(), **settings):
    game.code("Kart", code)
    game.file().agent(**{"script": "Kart.cs", "size": 0, "continuous": 0, **settings})
    return game.found(trainer=trainer, parameters=parameters)


def acting(game, body, **settings):
    code = f"{MEMBERS}public override void OnActionReceived(ActionBuffers a)\n{{\n{body}\n}}"
    return found(game, code, **{"continuous": 2, **settings})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (BOTH, []),
        ("var c = a.ContinuousActions; Drive(c[(int)Axis.Steer], c[Gas]);", []),
        (f"{BOTH} Brake(a.ContinuousActions[2]);", [INDEX]),
        (f"{BOTH} Brake(a.ContinuousActions[(int)Axis.Brake]);", [INDEX]),
        (f"{BOTH} if (a.DiscreteActions[0] == 1) Jump();", [INDEX]),
        (f"if (dead) return; {BOTH} Brake(a.ContinuousActions[2]);", [INDEX]),
        ("Move(a.ContinuousActions);", [INDEX]),
        ("var c = a.ContinuousActions; if (c[0] > 0) Drive(c[1], c[2]);", [INDEX]),
        (f"if (discrete) Jump(a.DiscreteActions[0]); else {BOTH}", []),
        (f"if (!discrete) {{ {BOTH} return; }} Jump(a.DiscreteActions[0]);", []),
        (f"{BOTH} if (a.DiscreteActions.Length > 0) Jump(a.DiscreteActions[0]);", []),
        (f"{BOTH}\n#if JUMPING\nJump(a.DiscreteActions[0]);\n#endif", []),
        (f"{BOTH} // Brake(a.ContinuousActions[2]);", []),
        ("Drive(a.ContinuousActions[0]);", [UNREAD]),
        ("base.OnActionReceived(a);", [UNREAD]),
        ("var i = -1; var c = a.ContinuousActions; Drive(c[++i], c[++i]);", []),
        ("foreach (var value in a.ContinuousActions) Drive(value);", []),
        ("engine.Apply(a);", []),
        ("last = a.ContinuousActions;", []),
        ("Drive(a.ContinuousActions.Array);", []),
        ("Later(() => Drive(a.ContinuousActions[0], a.ContinuousActions[1]));", []),
    ],
)
def test_action_indices(game, body, expected):
    assert acting(game, body) == expected


def test_an_unread_branch_confirms_the_left_over(game):
    assert acting(game, BOTH, branches=[1]) == [UNREAD]
    (finding,) = game.check().findings
    assert "left over" in finding.message
    assert finding.help.endswith("Discrete Branches to 0.")


def test_a_saved_switch_says_which_actions_are_used(game):
    body = f"{BOTH} if (discrete) Jump(a.DiscreteActions[0]);"
    assert acting(game, body, saved={"discrete": 1}) == [INDEX]


def test_an_index_in_heuristic_is_a_warning(game):
    code = "public override void Heuristic(in ActionBuffers o) { o.DiscreteActions[0] = 1; }"
    assert found(game, code) == ["warning action-index-out-of-range"]


def test_the_float_array_of_old_packages_is_left_alone(game):
    assert found(game, "public override void OnActionReceived(float[] v) { }", continuous=2) == []


@pytest.mark.parametrize(
    ("body", "under_sac", "under_ppo"),
    [
        ("if (c[1] >= 1f) Shoot();", True, False),
        ("if (c[1] == -1) Shoot();", True, False),
        ("bool shoots = 1.0f <= c[1];", True, False),
        ("var x = Mathf.Clamp(c[1], -1f, 1f); if (Mathf.Abs(x) >= Full) Shoot();", True, False),
        ("held = c[1]; if (held <= -1f) Shoot();", True, False),
        ("Fire(c[1]);", True, False),
        ("if (c[1] > 1f) Shoot();", True, True),
        ("if (c[1] <= -1.5f) Shoot();", True, True),
        ("if (c[1] >= 0.99f) Shoot();", False, False),
        ("if (c[1] * 2 >= 1f) Shoot();", False, False),
        ("var x = c[1]; x *= 5; if (x >= 1f) Shoot();", False, False),
        ("held += c[1]; if (held >= 1f) Shoot();", False, False),
        ("if (Mathf.Round(c[1]) == 1) Shoot();", False, False),
        ("var x = c[1]; if (x > 1f) x = 1f;", False, False),
        ("Drive(c[1] > 1f ? 1f : c[1]);", False, False),
        ('if (c[1] < -1 || c[1] > 1) Debug.LogError("range");', False, False),
        ("if (c[1] >= -1f && c[1] <= 1f) Shoot();", False, False),
    ],
)
def test_thresholds(game, body, under_sac, under_ppo):
    body = f"var c = a.ContinuousActions; Drive(c[0]); {body}"
    assert acting(game, body, trainer="sac") == [THRESHOLD] * under_sac
    assert game.found(trainer="hardened_sac") == [THRESHOLD] * under_sac
    assert game.found(trainer="ppo") == [THRESHOLD] * under_ppo


def test_a_discrete_action_may_equal_one(game):
    body = "if (a.DiscreteActions[0] == 1) Jump();"
    assert acting(game, body, trainer="sac", continuous=0, branches=[2]) == []


@pytest.mark.parametrize(
    ("other", "fires"),
    [
        ("// agent.RequestDecision();", True),
        ("void Turn() { agent.RequestDecision(); }", False),
        ("void Start() { turns.Began += agent.RequestDecision; }", False),
        ('void Start() { agent.Invoke("RequestDecision", 1); }', False),
        ("void Awake() { agent.gameObject.AddComponent<DecisionRequester>(); }", False),
    ],
)
def test_no_decisions(game, other, fires):
    game.code("Referee", other, base="MonoBehaviour")
    assert found(game, "", requester=False) == ["error no-decision-requests"] * fires


def test_decisions_that_no_source_shows(game):
    assert found(game, "", requester=False) == ["error no-decision-requests"]
    plugin = game.asset("Turns.dll", b"MZ\0Unity.MLAgents\0RequestDecision\0")
    assert game.found() == []
    plugin.unlink()
    game.asset("Absent.cs", "").unlink()
    assert game.found() == []


def test_a_copy_of_the_package_does_not_count_as_a_caller(game):
    game.asset("ML/Runtime/Agent.cs", "class Agent { void RequestDecision() { } }")
    game.write("Assets/ML/Runtime/Agent.cs.meta", f"guid: {guids.AGENT}\n")
    assert found(game, "", requester=False) == ["error no-decision-requests"]


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("EndEpisode();", "error"),
        ("Respawn();", "error"),
        ("if (transform.position.y < 0) this.EpisodeInterrupted();", "warning"),
        ("Restart(false);", None),
        ("rival.EndEpisode();", None),
        ("StartCoroutine(EndLater());", None),
        ("timer.Elapsed = () => EndEpisode();", None),
        ('Invoke("EndEpisode", 5); // EndEpisode();', None),
    ],
)
def test_ending_an_episode_while_it_begins(game, body, severity):
    code = f"""
        public override void OnEpisodeBegin() {{ {body} }}
        void Respawn() {{ Place(); Finish(); }}
        void Finish() => EndEpisode();
        void Restart(bool ends) {{ if (!ends) return; EndEpisode(); }}
        IEnumerator EndLater() {{ yield return null; EndEpisode(); }}
    """
    assert found(game, code) == [f"{severity} end-episode-in-episode-begin"] * bool(severity)


@pytest.mark.parametrize(
    ("own", "other", "base", "fires"),
    [
        ("// EndEpisode();", "", "MonoBehaviour", True),
        ("void Eat() { coin.SetActive(false); }", "", "MonoBehaviour", True),
        ("", "void Fall() { EndEpisode(); }", "Agent", True),
        ("void Fall() { EndEpisode(); }", "", "MonoBehaviour", False),
        ("void Fall() { gameObject.SetActive(false); }", "", "MonoBehaviour", False),
        ("void Start() { MaxStep = 500; }", "", "MonoBehaviour", False),
        ("", "void Win() { rival.EndEpisode(); }", "Agent", False),
        ("", "void Goal() { team.GroupEpisodeInterrupted(); }", "MonoBehaviour", False),
        ("", "void Hit(Kart kart) { Destroy(kart.gameObject); }", "MonoBehaviour", False),
    ],
)
def test_endless_episodes(game, own, other, base, fires):
    game.code("Other", other, base)
    assert found(game, own, max_step=0) == ["warning endless-episode"] * fires


def test_a_max_step_from_before_the_upgrade_counts(game):
    saved = {"hasUpgradedFromAgentParameters": 0, "agentParameters": {"maxStep": 50}}
    assert found(game, "", max_step=0, saved=saved) == []


@pytest.mark.parametrize(
    ("code", "fires"),
    [
        ("void Start() { Time.timeScale = 1f; }", True),
        ("public float pace; void Update() { Set(); } void Set() => Time.timeScale = pace;", True),
        ("void Update() { if (Input.GetKeyDown(KeyCode.P)) Time.timeScale = 0; }", False),
        ("public void Pause() { Time.timeScale = 0; }", False),
        ("void Start() { if (!Academy.Instance.IsCommunicatorOn) Time.timeScale = 1; }", False),
        ("void Update() { clock += Time.timeScale; particles.timeScale = 2; }", False),
    ],
)
def test_time_scale(game, code, fires):
    game.code("Clock", code, base="MonoBehaviour")
    scene = game.file()
    scene.script(scene.agent(), guids.AGENT)
    assert game.found() == ["info time-scale-overwritten"] * fires
    scene.script(scene.game_object("Clock"), guid_of("Clock.cs"))
    assert game.found() == ["warning time-scale-overwritten"] * fires


@pytest.mark.parametrize(
    ("code", "fires"),
    [
        ('void A() { p.GetWithDefault("wall_height", 1); }', False),
        ('const string Key = "wall" + "_height"; void A() { p?.GetWithDefault(Key, 1); }', False),
        ('float Height => p.GetWithDefault("wall_height", 1);', False),
        ('void A() { p.RegisterCallback("wall_height", h => height = h); }', False),
        ("float Read(string key) => p.GetWithDefault(key, 1);", False),
        ('void A(int i) { p.GetWithDefault($"wall_{i}", 1); }', False),
        ('void A() { p.GetWithDefault("wallHeight", 1); }', True),
        ('// p.GetWithDefault("wall_height", 1);', True),
        ("void A() { button.RegisterCallback<ClickEvent>(Click); }", True),
    ],
)
def test_parameters_that_no_script_reads(game, code, fires):
    expected = ["warning unread-environment-parameter"] * fires
    assert found(game, code, parameters=["wall_height"]) == expected

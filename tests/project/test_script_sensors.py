import pytest

from mla_toolkit.unity.project import guids
from tests.project.builder import Game, guid_of

WIDTH = "error buffer-sensor-width"


def appending(game, body, widths=(5,)):
    members = "public BufferSensorComponent food, foes;"
    game.code("Kart", f"{members} public override void CollectObservations(VectorSensor s) {body}")
    scene = game.file()
    kart = scene.agent(script="Kart.cs", size=0, continuous=0)
    for width in widths:
        fields = {"m_ObservableSize": width, "m_MaxNumObservables": 8}
        scene.script(kart, guids.BUFFER_SENSOR, m_SensorName=f"Items{width}", **fields)
    return game.found()


@pytest.mark.parametrize(
    ("body", "widths", "expected"),
    [
        ("GetComponent<BufferSensorComponent>().AppendObservation(new[] { 1f });", [5], [WIDTH]),
        (
            "foreach (var f in all) { var o = new float[6]; food.AppendObservation(o); }",
            [5],
            [WIDTH],
        ),
        ("var o = new List<float>(); o.Add(1); food.AppendObservation(o.ToArray());", [5], [WIDTH]),
        ("food.AppendObservation(new float[5]);", [5], []),
        ("food.AppendObservation(new float[3]); foes.AppendObservation(new float[5]);", [3, 5], []),
        ("food.AppendObservation(new float[5]); foes?.AppendObservation(new float[3]);", [5], []),
        ("food.ObservableSize = 3; food.AppendObservation(new float[3]);", [5], []),
    ],
)
def test_the_width_of_a_buffer_sensor(game, body, widths, expected):
    assert appending(game, f"{{ {body} }}", widths) == expected


@pytest.mark.parametrize("body", ["{ food.AppendObservation(Describe()); }", "{ }"])
def test_a_width_that_stays_open_is_said(game, body):
    assert appending(game, body) == []
    assert any("Observable Size" in item for item in game.check().unchecked)


@pytest.mark.parametrize(
    ("package", "arguments", "severity"),
    [
        ("3.0.0", "height, width, channels", "error"),
        ("2.0.1", "channels, height, width", "error"),
        ("3.0.0", "size, size, 3", "warning"),
        ("2.0.1", "3, size, size", "warning"),
        ("3.0.0", "channels, height, width", None),
        ("2.0.1", "height, width, channels", None),
        ("3.0.0", "3, size, size", None),
        ("3.0.0", "height: height, width: width, channels: channels", None),
        ("3.0.0", "6, 7, 3", None),
        ("3.0.0", "channels, size, 3", None),
    ],
)
def test_the_order_of_a_custom_sensors_shape(tmp_path, package, arguments, severity):
    game = Game(tmp_path / "Game", package)
    creation = "public override ISensor[] CreateSensors() => new ISensor[] { new Map(side, 12) };"
    game.code("MapComponent", "public int side;" + creation, "SensorComponent")
    spec = f"spec = ObservationSpec.Visual({arguments});"
    game.code("Map", f"public Map(int size, int channels) {{ {spec} }}", "ISensor")
    game.code("Kart", "")
    scene = game.file()
    scene.script(scene.agent(script="Kart.cs", size=0), guid_of("MapComponent.cs"), side=32)
    found = [each for each in game.found() if "image-shape-order" in each]
    assert found == ([f"{severity} image-shape-order"] if severity else [])

import numpy as np
import onnx
import pytest

from mla_toolkit.api.onnx import OnnxPolicy, VerificationError, check_model, repair_model
from mla_toolkit.cli.onnx import main
from mla_toolkit.models import repair
from tests.models.graphs import Policy


@pytest.fixture
def faulty(tmp_path):
    return Policy(sac=True, squashed_mean=False, memory=2).save(tmp_path / "m.onnx")


def test_only_the_deterministic_actions_change(faulty, tmp_path, capsys):
    out, before = tmp_path / "out.onnx", faulty.read_bytes()
    assert main(["repair", str(faulty), "-o", str(out)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "trained with" in said and "differ from what the game got before" in said
    assert faulty.read_bytes() == before
    assert not check_model(out, deterministic=True).findings
    seen = [np.random.default_rng(0).normal(size=(50, 4))]
    old, new = (OnnxPolicy(path, deterministic=True).act(seen) for path in (faulty, out))
    assert np.abs(old.continuous).max() > 1
    np.testing.assert_allclose(new.continuous, np.tanh(old.continuous), atol=1e-6)
    old, new = (OnnxPolicy(path, seed=0).act(seen) for path in (faulty, out))
    assert (old.continuous == new.continuous).all() and (old.discrete == new.discrete).all()


def test_a_second_repair_in_place_does_nothing(faulty):
    assert repair_model(faulty, faulty).outside_share > 0
    once = faulty.read_bytes()
    assert repair_model(faulty, faulty) is None
    assert faulty.read_bytes() == once


@pytest.mark.parametrize("graph", [Policy(), Policy(sac=True), Policy(continuous=0)])
def test_a_sound_model_is_left_alone(tmp_path, capsys, graph):
    assert (
        main(["repair", str(graph.save(tmp_path / "m.onnx")), "-o", str(tmp_path / "o.onnx")]) == 0
    )
    assert "left alone" in capsys.readouterr().out
    assert not (tmp_path / "o.onnx").exists()


def test_a_wrong_repair_is_not_published(faulty, tmp_path, monkeypatch):
    with_tanh = repair.with_tanh

    def with_sigmoid(model):
        proto = with_tanh(model)
        proto.graph.node[-1].op_type = "Sigmoid"
        return proto

    monkeypatch.setattr(repair, "with_tanh", with_sigmoid)
    (out := tmp_path / "out.onnx").write_bytes(b"earlier")
    with pytest.raises(VerificationError, match="deterministic_continuous_actions"):
        repair_model(faulty, out)
    assert main(["repair", str(faulty), "-o", str(out)]) == 1
    assert out.read_bytes() == b"earlier"


def test_a_model_full_of_nan_is_not_called_repaired(tmp_path):
    graph = Policy(sac=True, squashed_mean=False)
    graph.weights["dense.bias"][0] = np.nan
    onnx.save(graph.proto(), tmp_path / "m.onnx")
    with pytest.raises(VerificationError, match="non-finite"):
        repair_model(tmp_path / "m.onnx", tmp_path / "out.onnx")


def test_a_model_that_turns_its_entities_twice_as_old_ones_do_gets_the_new_layout(tmp_path):
    graph = Policy()
    graph.inputs["obs_0"] = (onnx.TensorProto.FLOAT, ["batch", 3, 4])
    for use in ("mask", "embedding"):
        turned = graph.node(f"{use}.turned", "Transpose", "obs_0", perm=[0, 2, 1])
        graph.node(use, "Reshape", turned, graph.weight("entities", [-1, 3, 4], np.int64))
    graph.node("masked", "Mul", "mask", "embedding")
    graph.nodes["dense"].input[0] = graph.node("mean", "ReduceMean", "masked", axes=[1], keepdims=0)
    model = graph.save(tmp_path / "m.onnx")
    assert [each.rule for each in check_model(model, runtime="3.0.0").findings] == ["entity-layout"]
    assert repair_model(model, model, runtime="3.0.0").changed_layout
    assert not check_model(model, runtime="3.0.0").findings

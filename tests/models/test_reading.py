import contextlib
import os
import zipfile

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from mla_toolkit.api.onnx import check_model
from mla_toolkit.models.fit import misfits
from mla_toolkit.models.model import ModelError, Sizes
from mla_toolkit.models.reading import model_behavior, read_model
from mla_toolkit.specs import Behavior, BehaviorSpec, ObservationSpec
from tests.models.graphs import Policy, version_2

SOUND = Policy(memory=4).proto().SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 7\n"


def test_a_model_tells_its_behavior(tmp_path):
    behavior = model_behavior(Policy().save(tmp_path / "Kart-5000.onnx"))
    assert behavior == Behavior("Kart", BehaviorSpec((ObservationSpec("obs_0", (4,)),), 2, (3, 2)))


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", SOUND[: len(SOUND) // 2], "truncated"),
        ("m.onnx", SOUND[:2], "truncated"),
        ("m.onnx", b"behaviors:\n  Kart: {}\n", "not ONNX"),
        ("m.onnx", LFS, "git lfs pull"),
        ("m.nn", b"\x10" + bytes(20), "Barracuda .nn"),
        ("renamed.onnx", b"\x10" + bytes(20), "Barracuda .nn"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(tmp_path, name, contents, words):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ModelError, match=words) as raised:
        read_model(tmp_path / name)
    assert name in raised.value.message


def test_a_checkpoint_a_folder_and_a_missing_file_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "c.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    for path, words in (("c.pt", "checkpoint"), (".", "not a plain file"), ("no", "Cannot read")):
        with pytest.raises(ModelError, match=words):
            read_model(tmp_path / path)


def test_a_model_of_another_framework_is_named(tmp_path):
    policy = Policy()
    policy.outputs = {"hidden": (TensorProto.FLOAT, ["batch", 8])}
    with pytest.raises(ModelError, match=r"another framework.*outputs are hidden"):
        read_model(policy.save(tmp_path / "m.onnx"))


def test_a_huge_input_is_refused_before_anything_is_allocated(tmp_path):
    policy = Policy()
    policy.inputs["obs_1"] = (TensorProto.FLOAT, ["batch", 3, 10**6, 10**6])
    with pytest.raises(ModelError, match=r"obs_1. The limit"):
        read_model(policy.save(tmp_path / "m.onnx"))


def with_external_weight(folder, location):
    proto = Policy().proto()
    weight = next(each for each in proto.graph.initializer if each.name == "dense.weight")
    data = weight.raw_data
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=str(location))
    folder.mkdir()
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx", data


def test_external_data_beside_the_model_is_read(tmp_path):
    path, data = with_external_weight(tmp_path / "models", "weights.bin")
    with pytest.raises(ModelError, match=r"weights.bin, which is missing"):
        read_model(path)
    path.with_name("weights.bin").write_bytes(data)
    assert read_model(path).weights["dense.weight"].tobytes() == data
    assert not check_model(path).findings


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(tmp_path, how):
    outside = tmp_path / "weights.bin"
    location = {"relative": "../weights.bin", "absolute": outside, "link": "link.bin"}[how]
    path, data = with_external_weight(tmp_path / "models", location)
    outside.write_bytes(data)
    if how == "link":
        if os.name == "nt":
            pytest.skip("links need a privilege on Windows")
        path.with_name("link.bin").symlink_to(outside)
    with pytest.raises(ModelError, match="outside its own folder"):
        read_model(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Unexpected end-group tag")
@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.integers(0, 255)), max_size=3))
def test_damaged_bytes_give_a_report_or_a_clear_error(tmp_path, damage):
    data = bytearray(SOUND)
    for position, value in damage:
        data[position] = value
    (tmp_path / "m.onnx").write_bytes(data)
    with contextlib.suppress(ModelError):
        assert check_model(tmp_path / "m.onnx").tables


def test_real_sizes_are_told_from_declared_ones(tmp_path):
    policy = Policy(continuous=3, branches=(2, 4))
    policy.constant("continuous_action_output_shape", [2])
    policy.constant("discrete_action_output_shape", [[3, 3]])
    policy.constant("memory_size", [128])
    model = read_model(policy.save(tmp_path / "m.onnx"))
    assert (model.declared, model.sizes) == (Sizes(2, (3, 3), 128), Sizes(3, (2, 4), 0))


def behavior(*shapes, continuous=2, branches=(3, 2), **known):
    sensors = tuple(ObservationSpec(f"s{i}", shape) for i, shape in enumerate(shapes))
    return Behavior("Kart", BehaviorSpec(sensors, continuous, branches), **known)


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (behavior((4,)), None),
        (behavior((5,)), "s0 gives 5 values, and the model's obs_0 takes 4 values"),
        (behavior((4,), (1,)), "no input obs_1"),
        (behavior(), "no sensor feeds"),
        (behavior((4,), continuous=3), "3 continuous"),
        (behavior((4,), branches=(2, 3)), "branches [2, 3]"),
        (behavior((5,), unknown_observations=("a custom sensor",)), None),
        (behavior((4,), branches=(), unknown_actions=("an actuator",)), None),
    ],
)
def test_fit(tmp_path, agent, words):
    found = misfits(read_model(Policy().save(tmp_path / "m.onnx")), agent)
    assert [words in each for each in found] == [True] * bool(words)


def test_version_2_joins_its_vectors(tmp_path):
    model = read_model(version_2().save(tmp_path / "m.onnx"))
    assert not misfits(model, behavior((1,), (3,), continuous=0))
    assert misfits(model, behavior((1,), (4,), continuous=0))


def test_cameras_of_package_2_fit_channels_first_inputs(tmp_path):
    policy = Policy()
    policy.inputs["obs_1"] = (TensorProto.FLOAT, ["batch", 3, 20, 30])
    onnx.save(policy.proto(), tmp_path / "m.onnx")
    model, vector = read_model(tmp_path / "m.onnx"), ObservationSpec("v", (4,))
    for properties, fits in (((2, 2, 1), True), (None, False)):
        camera = ObservationSpec("camera", (20, 30, 3), properties=properties)
        assert (
            bool(misfits(model, Behavior("K", BehaviorSpec((vector, camera), 2, (3, 2))))) != fits
        )

import os

import pytest
import torch

from mla_toolkit.checkpoints.loading import (
    POLICY,
    CheckpointError,
    UnsafeCheckpointError,
    checkpoint_step,
    load_checkpoint,
)
from tests.checkpoints.policies import Trained


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def saved(tmp_path):
    return Trained().save(tmp_path / "c.pt", step=1234)


def test_a_checkpoint_loads_with_its_step(saved):
    checkpoint = load_checkpoint(saved)
    assert checkpoint_step(checkpoint) == 1234
    assert checkpoint[POLICY].keys() == Trained().state.keys()
    assert checkpoint_step({POLICY: {}}) is None


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_is_never_run(tmp_path, zipped):
    contents = {POLICY: {}, "extra": MakesAFolder(tmp_path / "ran")}
    torch.save(contents, tmp_path / "c.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UnsafeCheckpointError, match="unsafe unpickling"):
        load_checkpoint(tmp_path / "c.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_a_truncated_checkpoint_is_named(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(CheckpointError, match=r"c\.pt is (empty|truncated)"):
        load_checkpoint(saved)


def test_a_flipped_bit_in_a_weight_is_noticed(saved):
    data = bytearray(saved.read_bytes())
    weight = max(Trained().state.values(), key=torch.numel).numpy().tobytes()
    data[data.index(weight) + 5] ^= 1
    saved.write_bytes(data)
    with pytest.raises(CheckpointError, match="checksum"):
        load_checkpoint(saved)


@pytest.mark.parametrize("contents", [torch.zeros(2), {"model": {}}, {POLICY: 3}])
def test_other_torch_files_are_named(tmp_path, contents):
    torch.save(contents, tmp_path / "c.pt")
    with pytest.raises(CheckpointError, match="not an ML-Agents checkpoint"):
        load_checkpoint(tmp_path / "c.pt")


def test_a_pointer_and_a_model_are_named(tmp_path):
    (tmp_path / "c.pt").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(CheckpointError, match="Git LFS pointer"):
        load_checkpoint(tmp_path / "c.pt")
    with pytest.raises(CheckpointError, match="not a torch checkpoint"):
        load_checkpoint(Trained().stock_export(tmp_path / "m.onnx"))

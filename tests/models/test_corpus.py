"""Every real model's verdict. The expected findings are model-labelled, from reading the graphs."""

import pytest

from mla_toolkit.api.onnx import check_model
from mla_toolkit.findings import Severity
from mla_toolkit.models.model import ModelError

FAULTS = {
    # memory_size is 128, and there is no LSTM.
    "Seeker": ["stale-constant"],
    "Seeker-393749": ["stale-constant"],
    "SoccerTwos": ["twin-outputs"],
    # Unity's own test models. These two add noise to the mean and bound it nowhere.
    "continuous2vis8vec2action_v1_0": ["action-out-of-range"],
    "hybrid0vis53vec_3c_2daction_v1_0": ["action-out-of-range"],
    # discrete_actions holds only the second branch.
    "discrete1vis0vec_2_3action_v1_0": ["malformed-model-tensor"],
    "discrete1vis0vec_2_3action_obsolete_recurr_v1_0": [
        "unsupported-model-version",
        "twin-outputs",
    ],
}


def test_every_model_gets_its_verdict(corpus):
    paths = sorted(corpus.rglob("*.onnx"))
    assert len(paths) == 52
    for path in paths:
        findings = check_model(path).findings
        faults = [finding.rule for finding in findings if finding.severity is not Severity.INFO]
        assert faults == FAULTS.get(path.stem, []), path


@pytest.mark.slow
def test_every_model_in_a_run_is_traced_to_its_checkpoint(corpus):
    report = check_model(sorted({path.parents[1] for path in corpus.rglob("*.pt")}))
    traced = [model["parity"]["passed"] for model in report.details["models"] if model["parity"]]
    assert len(traced) == 9 and all(traced)
    # Each of the three was stopped before its buffer_size was reached.
    faults = sorted(rule for row in report.details["verdicts"] for rule in row["rules"])
    assert faults == ["stale-constant", *["untrained-model"] * 3]


def test_barracuda_files_are_named(corpus):
    paths = list(corpus.rglob("*.nn"))
    assert paths
    for path in paths:
        with pytest.raises(ModelError, match="Barracuda"):
            check_model(path)

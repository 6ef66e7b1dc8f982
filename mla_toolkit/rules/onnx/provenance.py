"""Is it the checkpoint? And what else a run folder shows about a model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.models.comparison import Parity
from mla_toolkit.places import Place
from mla_toolkit.rules.onnx.wording import typed

NOT_THE_CHECKPOINT = Rule(
    "model-differs-from-checkpoint",
    Severity.ERROR,
    "The model is not the policy of the checkpoint.",
    "The checkpoint runs in mlagents' own networks as it did in training, and the model in"
    " onnxruntime, on the same inputs and noise. They may differ only by a small multiple of what"
    " float32 costs the checkpoint itself. With `threaded: true`, mlagents keeps training while it"
    " exports, so the model can be a few updates away from the checkpoint of the same step. It is"
    " a warning where a weight differs and no output showed it.",
)
UNREADABLE = Rule(
    "unreadable-run-file",
    Severity.ERROR,
    "A model or checkpoint in a run folder cannot be read.",
    "The file is truncated, a Git LFS pointer, or not what its name says. The rest of the folder"
    " is still checked. The same file given by its own path stops the check instead.",
)
NO_MODEL = Rule(
    "run-without-model",
    Severity.WARNING,
    "A behavior in a run folder has checkpoints and no model.",
    "The run died while it exported, as mlagents does on torch 2.9 and later, or the models were"
    " deleted. `mla-onnx export` makes one without training again.",
)
OLDER_MODEL = Rule(
    "model-behind-run",
    Severity.INFO,
    "A run has trained on since its model was exported.",
    "mlagents writes the model beside the behavior's folder only when a run ends in good order."
    " After a crash, that file is still the one from before the run was resumed.",
)
STALE_CONFIGURATION = Rule(
    "stale-run-configuration",
    Severity.INFO,
    "A run's configuration.yaml describes another network than its checkpoint holds.",
    "mlagents rewrites configuration.yaml at every start, and leaves older checkpoints in place."
    " The check takes the network from the checkpoint and the model, and so is not misled.",
)


def check_parity(model: str, checkpoint: Path, parity: Parity, threaded: bool) -> Iterator[Finding]:
    export = f"To get that checkpoint's policy: mla-onnx export {typed(checkpoint)} -o MODEL.onnx"
    if not parity.passed:
        why = " The run was `threaded`, and mlagents then trains on while it exports."
        yield NOT_THE_CHECKPOINT.finding(
            f"The model is not the policy in {checkpoint}: {parity.failure}."
            + why * (threaded and not parity.misfits),
            f"Check that the two files belong together. {export}",
            Place(model),
        )
    elif parity.culprit:
        yield NOT_THE_CHECKPOINT.finding(
            f"The model acted like {checkpoint} on every input that was tried, but"
            f" {parity.culprit}.",
            export,
            Place(model),
            severity=Severity.WARNING,
        )


def unreadable(path: Path, error: ToolkitError) -> Finding:
    return UNREADABLE.finding(error.message, error.help, Place(str(path)))


def no_model(folder: Path) -> Finding:
    return NO_MODEL.finding(
        f"{folder.name} has checkpoints, but no model that Unity could use.",
        f"Make one: mla-onnx export {typed(folder)} -o MODEL.onnx",
        Place(str(folder)),
        behavior=folder.name,
    )


def older_model(model: str, step: int, latest: int, folder: Path) -> Finding:
    return OLDER_MODEL.finding(
        f"The model is from step {step:,}, and the run also has a checkpoint of step {latest:,}.",
        f"For the latest policy: mla-onnx export {typed(folder)} -o MODEL.onnx",
        Place(model),
    )


def check_configuration(place: Place | None, differences: Sequence[str]) -> Iterator[Finding]:
    if differences:
        yield STALE_CONFIGURATION.finding(
            f"This configuration is of another start of the run: {'; '.join(differences)}.",
            "The check went by the checkpoint.",
            place,
        )

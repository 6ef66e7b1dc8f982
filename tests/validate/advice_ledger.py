"""The rules whose advice test_advice.py does not follow, and why not."""

import importlib
import pkgutil

from mla_toolkit import rules
from mla_toolkit.findings import Rule

# Their fix is a change in the Inspector, in a scene or in C#, or a new recording.
FIXED_IN_UNITY = {
    # Specs and demos
    "demo-action-invalid",
    "demo-action-range",
    "demo-mismatch",
    "image-shape-order",
    "no-actions",
    "no-observations",
    "non-square-grid",
    "stacked-png-grid",
    "unsupported-sensor",
    # Random play
    "aborted-step",
    "behavior-never-decided",
    "changing-observation-shape",
    "constant-observation",
    "constant-reward",
    "fully-masked-branch",
    "huge-observation",
    "huge-reward",
    "meaningless-elo",
    "message-too-large",
    "no-episode-seen",
    "non-finite-observation",
    "non-finite-reward",
    "player-log-warning",
    "teams-differ",
    "unscaled-reward",
    "wrong-mask-length",
    # Scenes, prefabs and project settings
    "conflicting-specs",
    "connect-trainer-off",
    "cyclic-prefab",
    "dangling-reference",
    "duplicate-sensor-name",
    "editor-port-changed",
    "il2cpp-backend",
    "inference-without-model",
    "merge-conflict",
    "missing-agent-component",
    "nothing-trainable",
    "package-version-mismatch",
    "recorder-left-on",
    "run-in-background-off",
    "undefined-tag",
    "unreadable-asset",
    # Scripts
    "action-index-out-of-range",
    "buffer-sensor-width",
    "choice-beyond-branch",
    "end-episode-in-episode-begin",
    "end-episode-in-observations",
    "endless-episode",
    "missing-base-call",
    "missing-override",
    "no-decision-requests",
    "observation-count-mismatch",
    "requester-and-script-decide",
    "reward-per-frame",
    "time-scale-overwritten",
    "unreachable-action-threshold",
    "unread-action",
}

# Their fix is a command or an edit, which this test file follows.
FOLLOWED_IN = {
    "far-from-typical": "validate/test_typical.py",
    "replicator-overridden": "project/test_settings.py",
}


_FOLLOW_THEIR_OWN = ("onnx", "install", "history")


def of_models_and_installs():
    """The tests of mla-onnx, mla-report and the install follow their own advice."""
    modules = pkgutil.walk_packages(rules.__path__, f"{rules.__name__}.")
    theirs = [m.name for m in modules if m.name.split(".")[2].startswith(_FOLLOW_THEIR_OWN)]
    values = (value for name in theirs for value in vars(importlib.import_module(name)).values())
    return {value.name for value in values if isinstance(value, Rule)}

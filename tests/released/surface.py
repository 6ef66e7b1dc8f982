"""What programs can rely on: imports, signatures, flags, rule names and JSON keys.

`surface.json` is what `describe` gave for the release. At a new release, add to it with:
python -m tests.released.surface
"""

import argparse
import contextlib
import dataclasses
import enum
import importlib
import inspect
import io
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

HERE = Path(__file__).parent
STORED = HERE / "stored"
IMPORTS = {
    "mla_toolkit.api.fix": ["fix_config"],
    "mla_toolkit.api.learn": ["learn", "InvalidRun", "Outcome"],
    "mla_toolkit.api.onnx": [
        "OnnxPolicy",
        "VerificationError",
        "check_model",
        "evaluate_model",
        "export_model",
        "repair_model",
    ],
    "mla_toolkit.api.validate": ["validate"],
    "mla_toolkit.errors": ["ToolkitError"],
    "mla_toolkit.findings": ["Finding", "Report", "Severity"],
    "mla_toolkit.mock.client": ["play"],
    "mla_toolkit.mock.environment": ["open_mock"],
    "mla_toolkit.mock.scene": ["Scene"],
    "mla_toolkit.mock.task": ["Outcome", "Percept", "Task"],
    "mla_toolkit.sources": ["Source", "SourceRequest", "open_environment", "read_source"],
    "mla_toolkit.specs": ["Behavior", "BehaviorSpec", "ObservationSpec"],
}
COMMANDS = ("validate", "learn", "onnx", "mock")
JSON_COMMANDS = {
    "validate": "validate ppo.yaml --mock mock.yaml --probe-steps 20",
    "validate findings": "validate ppo.yaml --mock racecar-broken --probe-steps 5",
    "check": "onnx check results/ppo --spec spec.yaml",
    "eval": "onnx eval results/ppo/Agent.onnx --mock mock.yaml --episodes 2 --baseline",
}


def _parameters(function):
    return [
        [p.name, p.kind.name, p.default is not p.empty]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """For each callable its parameters, each as name, kind and whether it may be left out."""
    found = {}
    for module, names in IMPORTS.items():
        for name in names:
            value, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
            if not inspect.isclass(value):
                found[path] = _parameters(value)
                continue
            constructed = inspect.isfunction(value.__init__) or issubclass(value, tuple)
            if constructed and not issubclass(value, enum.Enum):  # whose call is Python's own
                found[path] = _parameters(value)
            ours = [kind for kind in value.__mro__ if kind.__module__.startswith("mla_toolkit")]
            members = {member for kind in ours for member in vars(kind)}
            if dataclasses.is_dataclass(value):
                members |= {field.name for field in dataclasses.fields(value)}
            for member in sorted(each for each in members if not each.startswith("_")):
                method = getattr(value, member, None)
                found[f"{path}.{member}"] = _parameters(method) if inspect.isroutine(method) else []
    return found


def _options(parser, prefix):
    for action in parser._actions:
        yield from (f"{prefix} {option}" for option in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _options(inner, f"{prefix} {name}")
        elif action.option_strings:
            yield from (f"{prefix} {action.option_strings[-1]}={c}" for c in action.choices or ())


def _main(command):
    return importlib.import_module(f"mla_toolkit.cli.{command}").main


def flags():
    found = []
    for command in COMMANDS:
        with (
            mock.patch.object(
                argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
            ) as parse,
            contextlib.suppress(SystemExit),
        ):
            _main(command)(["--help"])
        found += _options(parse.call_args.args[0], f"mla-{command}")
    return sorted(found)


def _key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _key_paths(item, f"{path}.{key}")


def json_keys(name):
    """Run this in a copy of `STORED`."""
    command, *arguments = JSON_COMMANDS[name].split()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        _main(command)([*arguments, "--format", "json"])
    return sorted(set(_key_paths(json.loads(printed.getvalue()))))


def rules():
    from mla_toolkit.rules.catalog import all_rules

    return [name for rule in all_rules().values() for name in (rule.name, *rule.former_names)]


def describe():
    import os

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(STORED, Path(scratch, "stored")))
        keys = {name: json_keys(name) for name in JSON_COMMANDS}
        os.chdir(HERE)
    return {"signatures": signatures(), "flags": flags(), "rules": rules(), "json": keys}


if __name__ == "__main__":
    parts = []
    for part, entries in describe().items():
        if isinstance(entries, dict):
            lines = (f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in entries.items())
            parts.append(f' "{part}": {{\n' + ",\n".join(lines) + "\n }")
        else:
            parts.append(f' "{part}": {json.dumps(entries)}')
    (HERE / "surface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")

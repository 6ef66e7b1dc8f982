"""Configs and sections that were written for mlagents 0.18 and earlier."""

import os

from mla_toolkit.config.document import Node
from mla_toolkit.config.settings import Setting
from mla_toolkit.config.trainer_config import Config
from mla_toolkit.config.upgrade import OLD_SECTIONS, as_yaml, converted_parameters
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.findings.commands import command

OLD_FORMAT = Rule(
    "old-config-format",
    Severity.ERROR,
    "The config, its curriculum or its samplers have a format that mlagents no longer reads.",
    "Before version 0.17, behaviors stood at the top level, with `trainer`, `batch_size` and"
    " `hidden_units` side by side. Before 0.19, `curriculum` and `parameter_randomization` did what"
    " `environment_parameters` does now. `mla-validate OLD.yaml --upgrade NEW.yaml` converts all"
    " three. mlagents' own converter, `upgrade_config`, does not work in 1.1.",
)

_LONGEST_EXAMPLE = 60  # lines


def old_config(config: Config) -> Finding:
    return OLD_FORMAT.finding(
        "This config has the old format, with no `behaviors:` section. mlagents refuses it.",
        f"Convert it. Run: {_upgrade(config)}",
        config.root.strays[0].key_place,
    )


def old_section(config: Config, section: Setting, node: Node) -> Finding | None:
    """For a stray key that is a curriculum or a set of samplers in the old format."""
    key = node.key.text if node.key else ""
    in_its_old_place = section.parent is None or section in config.behaviors.values()
    if key not in OLD_SECTIONS or not in_its_old_place:
        return None
    parameters = converted_parameters(key, node.data, section.behavior)
    if not parameters:
        return None
    fix = "Replace it with the section below, at the top level."
    if written := config.root.node.get("environment_parameters"):
        fix = f"Remove it, and add what follows to the section on line {written.key_place.line}."
    example = as_yaml({"environment_parameters": parameters})
    fix += f" Or convert the file. Run: {_upgrade(config)}"
    if example.count("\n") > _LONGEST_EXAMPLE:
        fix, example = f"Convert the file. Run: {_upgrade(config)}", ""
    now = "a list of lessons" if key == "curriculum" else "a sampler"
    return OLD_FORMAT.finding(
        f"The format of {key} has changed, and mlagents refuses this one. Each parameter now has"
        f" {now} of its own, under environment_parameters.",
        fix,
        node.key_place,
        behavior=section.behavior,
        example=example,
    )


def _upgrade(config: Config) -> str:
    new = f"{os.path.splitext(config.file)[0]}-new.yaml"
    return command("mla-validate", config.file, "--upgrade", new)

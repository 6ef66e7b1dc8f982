"""Will this config train on this Unity project?"""

from dataclasses import replace

from mla_toolkit.config.trainer_config import Config
from mla_toolkit.findings import Report
from mla_toolkit.rules import checks
from mla_toolkit.rules.image_order import check_image_order
from mla_toolkit.rules.project.checks import check_project
from mla_toolkit.rules.project.script_spec import with_confirmations_joined
from mla_toolkit.unity.project.project import Project


def validate_project(
    config: Config | None, project: Project, mlagents_version: str | None, all_scenes: bool = False
) -> Report:
    """All that a project's files tell: about themselves, and against `config` if there is one."""

    def trainer_of(name: str) -> str | None:
        trainer = config.trainer_for(name) if config else None
        return trainer["trainer_type"] if trainer else None

    selection = project.select(config.behaviors if config else ())
    parameters = config.root.items("environment_parameters") if config else []
    places = {parameter.key: parameter.node.key_place for parameter in parameters}
    report = check_project(project, selection, trainer_of, places, mlagents_version)
    fit = Report()
    if config:
        fit = checks.check_behaviors(
            config, selection.behaviors, selection.variants, selection.complete
        )
    trainable = {name: b for name, b in selection.behaviors.items() if b.trainable}
    images = check_image_order(trainable, project.package_version, mlagents_version)
    return replace(
        report,
        findings=with_confirmations_joined([*report.findings, *fit.findings, *images]),
        behaviors={**project.behaviors, **selection.behaviors},
        unchecked=report.unchecked + fit.unchecked,
    )

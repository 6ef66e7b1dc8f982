"""The Unity package against the mlagents that will train it."""

import re
from collections.abc import Iterator

from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.unity.project.package import Package, release

PACKAGE_VERSION_MISMATCH = Rule(
    "package-version-mismatch",
    Severity.WARNING,
    "The Unity package and mlagents are from different generations.",
    "Package 2.x goes with mlagents 0.26 to 0.30, and package 3.0 and later with mlagents 1.x."
    " Mixed, they still connect and train on vector observations, which is an info; images have"
    " their own rule. Package 1.x connects but cannot load the models of mlagents 0.26 and later."
    " Package 0.x cannot connect at all, which is an error.",
)

_FIRST_WITH_PRESENT_MODELS = (0, 26)


def check_package(
    package: Package | None, mlagents: str | None, has_images: bool
) -> Iterator[Finding]:
    if package is None or mlagents is None:
        return
    major = release(package.version)[0]
    trainer = tuple(int(part) for part in re.findall(r"\d{1,6}", mlagents)[:2])
    has = "seems to have" if package.guessed_from else "has"
    pair = f"This project {has} Unity package {package.version}, and mlagents is {mlagents}."
    upgrade = "In Window > Package Manager, update ML Agents to 3.0.0 or later"
    if trainer < _FIRST_WITH_PRESENT_MODELS:
        return
    if major == 0:
        yield PACKAGE_VERSION_MISMATCH.finding(
            f"{pair} Their protocols differ, so they cannot connect.",
            f"{upgrade}.",
            package.place,
            severity=Severity.ERROR,
        )
    elif major == 1:
        yield PACKAGE_VERSION_MISMATCH.finding(
            f"{pair} They connect, but this package cannot load the models that training exports.",
            f"{upgrade}, or train with the mlagents of the package's own release.",
            package.place,
        )
    elif (major == 2) != (trainer < (1, 0)) and not has_images:  # images have their own rule
        partner = "0.26 to 0.30" if major == 2 else "1.x"
        yield PACKAGE_VERSION_MISMATCH.finding(
            f"{pair} The package goes with mlagents {partner}: mlagents-learn trains vector"
            " observations, but not camera and grid sensors.",
            "mla-learn trains those too." if major == 2 else "Update mlagents if you need those.",
            package.place,
            severity=Severity.INFO,
        )

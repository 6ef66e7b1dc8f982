"""Which of a source's agents a model is meant for, and how it fits them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mla_toolkit.models import fit

if TYPE_CHECKING:
    from mla_toolkit.models.model import Model
    from mla_toolkit.specs import Behavior
    from mla_toolkit.unity.project.agent import Agent


@dataclass(frozen=True)
class Candidate:
    """A behavior as one agent has it. In a project, agents of one name can differ."""

    behavior: Behavior
    agent: Agent | None = None
    holds_model: bool = False  # its Model is this very file
    leftover: bool = False  # it is inactive, or in a scene that the game does not seem to use


@dataclass(frozen=True)
class Pairing:
    candidate: Candidate
    misfits: tuple[str, ...] = ()
    guessed: bool = False  # no name links the two, so the shapes decided
    fits_instead: tuple[str, ...] = ()  # where it misfits, the other behaviors that it does fit

    @property
    def behavior(self) -> Behavior:
        return self.candidate.behavior


def pairing_with(model: Model, candidate: Candidate) -> Pairing:
    return Pairing(candidate, tuple(fit.misfits(model, candidate.behavior)))


def pair(model: Model, candidates: Sequence[Candidate], name: str, firm: bool) -> list[Pairing]:
    """The agents to judge a model against, the most telling first.

    Those are the agents that hold it, else those called `name`, else those that it fits. One that
    fits is enough. `firm` says that the user gave the name; otherwise it is the file's.
    """
    everyone = [pairing_with(model, each) for each in candidates]
    holders = [
        each
        for each in everyone
        if each.candidate.holds_model and (not firm or each.behavior.name == name)
    ]
    if any(not each.candidate.leftover for each in holders):
        chosen = holders
    else:
        names = {each.behavior.name for each in holders} or {name}
        chosen = _by_name(model, everyone, names) or _by_shape(model, everyone)
        chosen += [each for each in holders if each not in chosen]
    fitting = tuple(dict.fromkeys(each.behavior.name for each in _sure_fits(everyone)))
    chosen.sort(key=lambda each: (each.candidate.leftover, not each.misfits))
    return [replace(each, fits_instead=fitting) if each.misfits else each for each in chosen]


def _by_name(model: Model, everyone: list[Pairing], names: set[str]) -> list[Pairing]:
    named = [each for each in everyone if each.behavior.name in names]
    if not named:
        return []
    renamed = [each for each in _sure_fits(everyone) if _may_be_renamed(each.candidate)]
    return [each for each in named if not each.misfits] or renamed or _nearest(model, named)


def _by_shape(model: Model, everyone: list[Pairing]) -> list[Pairing]:
    fitting = _sure_fits(everyone) or [each for each in everyone if not each.misfits]
    found = fitting or _nearest(model, everyone)
    first = min(found, key=lambda each: each.candidate.leftover, default=None)
    alike = (each for each in found if first and each.behavior.name == first.behavior.name)
    return [replace(each, guessed=True) for each in alike]


def _sure_fits(pairings: list[Pairing]) -> list[Pairing]:
    """An incomplete spec fits anything, which is no evidence."""
    return [each for each in pairings if not (each.misfits or each.behavior.incomplete)]


def _nearest(model: Model, pairings: list[Pairing]) -> list[Pairing]:
    def order(each: Pairing) -> tuple[float, bool]:
        return fit.distance(model, each.behavior), each.candidate.leftover

    return sorted(pairings, key=order)[:1]


def _may_be_renamed(candidate: Candidate) -> bool:
    return bool(candidate.agent and candidate.agent.effects.name)

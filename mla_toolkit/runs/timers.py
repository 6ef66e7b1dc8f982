"""Where the time of a run's last start went, from the timers.json that it wrote as it exited."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mla_toolkit.runs.layout import timers_path
from mla_toolkit.runs.settings import section
from mla_toolkit.runs.status import finite, read_json

_CHOOSING = ("SubprocessEnvManager._take_step", "choose_actions")  # stock's name, and ours


@dataclass(frozen=True)
class Times:
    """In seconds. The first four add up to the whole."""

    game: float  # waiting for Unity, and the messages both ways
    acting: float  # the policy choosing actions
    learning: float
    other: float  # starting, waiting for Play, saving
    exchanges: int  # how often the game was stepped
    ended: float  # seconds since 1970
    command: str
    by_mla_learn: bool
    gauges: frozenset[str]  # the statistics that it wrote, as BEHAVIOR.Section.NameOfIt.mean

    @property
    def parts(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("game", "acting", "learning", "other")}

    @property
    def total(self) -> float:
        return sum(self.parts.values())


def read_times(run: Path) -> Times | None:
    root = read_json(timers_path(run))
    total, metadata = _seconds(root), section(root, "metadata")
    if not total:
        return None
    loop = _child(root, "advance") or _child(
        root, "TrainerController.start_learning", "TrainerController.advance"
    )
    stepping = _child(loop, "env_step")
    acting = sum(_seconds(_child(stepping, name)) for name in _CHOOSING)
    game = max(_seconds(stepping) - acting, 0)
    learning = max(_seconds(loop) - _seconds(stepping), 0)
    ended = str(metadata.get("end_time_seconds"))
    return Times(
        game,
        acting,
        learning,
        max(total - game - acting - learning, 0),
        int(finite(stepping.get("count")) or 0),
        float(ended) if ended.isdecimal() else 0.0,
        str(metadata.get("command_line_arguments", "")),
        "mla_toolkit_version" in metadata,
        frozenset(section(root, "gauges")),
    )


def gauge_name(behavior: str, tag: str) -> str:
    return f"{behavior}.{tag}.mean".replace("/", ".").replace(" ", "")


def _child(timer: dict[str, Any], *names: str) -> dict[str, Any]:
    for name in names:
        timer = section(timer, "children", name)
    return timer


def _seconds(timer: dict[str, Any]) -> float:
    return max(finite(timer.get("total")) or 0.0, 0.0)

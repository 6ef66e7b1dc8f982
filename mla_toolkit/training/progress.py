"""How far a run is: a bar for each behavior on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import datetime
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mla_toolkit.plain_text import one_line
from mla_toolkit.training.roster import Learner

if TYPE_CHECKING:
    from rich.live import Live

TERMINAL_PERIOD = 0.25  # seconds
PLAIN_PERIOD = 10.0
_SPEED_PERIOD = 60.0  # long enough to span a PPO update


class Progress:
    def __init__(self, learners: Mapping[str, Learner]) -> None:
        self._learners = learners
        self._history: dict[str, deque[tuple[float, int]]] = {}
        self._terminal = sys.stdout.isatty()
        self._live: Live | None = None
        self._due = 0.0

    def tick(self) -> None:
        now = time.monotonic()
        if now >= self._due and self._learners:
            self._due = now + (TERMINAL_PERIOD if self._terminal else PLAIN_PERIOD)
            self._show(now)

    def close(self) -> None:
        """Show the last figures, and give the terminal back."""
        if self._history:
            self._show(time.monotonic())
        if self._live:
            self._live.stop()

    def _show(self, now: float) -> None:
        rows = [
            (one_line(name), learner, self._figures(name, learner, now))
            for name, learner in self._learners.items()
        ]
        if self._terminal:
            self._draw(rows)
            return
        for name, _, figures in rows:
            print(f"{name}: {figures}", flush=True)

    def _figures(self, name: str, learner: Learner, now: float) -> str:
        trainer, step = learner.trainer, learner.trainer.get_step
        history = self._history.setdefault(name, deque())
        history.append((now, step))
        while len(history) > 2 and now - history[1][0] > _SPEED_PERIOD:
            history.popleft()
        then, step_then = history[0]
        speed = (step - step_then) / (now - then) if now > then else 0.0
        goal = f" of {trainer.get_max_steps:,}" if trainer.is_training else ""
        figures = [f"step {step:,}{goal}"]
        if speed:
            figures.append(f"{speed:,.0f} steps/s")
        if learner.self_play:
            figures.append(f"Elo {learner.self_play.current_elo:.0f}")
        if learner.tally.returns:
            figures.append(f"reward {learner.tally.returns.mean:.4g}")
        if speed and trainer.is_training:
            left = min(max(trainer.get_max_steps - step, 0) / speed, 1e9)
            figures.append(f"{datetime.timedelta(seconds=round(left))} left")
        return ", ".join(figures)

    def _draw(self, rows: list[tuple[str, Learner, str]]) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if self._live is None:
            self._live = Live(console=Console(file=sys.stdout), auto_refresh=False)
            self._live.start()
        table = Table.grid(padding=(0, 1))
        for name, learner, figures in rows:
            bar = ProgressBar(learner.trainer.get_max_steps, learner.trainer.get_step, width=12)
            table.add_row(Text(name, "bold"), bar, Text(figures))
        self._live.update(table, refresh=True)

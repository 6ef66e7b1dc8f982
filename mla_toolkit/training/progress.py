"""How far a run is: a bar for each behavior on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import datetime
import logging
import statistics
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, TextIO

from mla_toolkit.plain_text import printable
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
            proxy = sys.stdout
            self._live.stop()
            _move_logs(proxy, sys.stdout)

    def _show(self, now: float) -> None:
        rows = [
            (printable(name), learner, self._figures(name, learner, now))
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
        figures = [f"step {step:,}" + f" of {trainer.get_max_steps:,}" * trainer.is_training]
        if speed:
            figures.append(f"{speed:,.0f} steps/s")
        if learner.self_play:
            figures.append(f"Elo {learner.self_play.current_elo:.0f}")
        if learner.tally.returns:
            figures.append(f"reward {statistics.fmean(learner.tally.returns):.4g}")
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
            terminal = sys.stdout
            self._live = Live(console=Console(file=terminal), auto_refresh=False)
            self._live.start()
            _move_logs(terminal, sys.stdout)
        table = Table.grid(padding=(0, 1))
        for name, learner, figures in rows:
            bar = ProgressBar(learner.trainer.get_max_steps, learner.trainer.get_step, width=12)
            table.add_row(Text(name, "bold"), bar, Text(figures))
        self._live.update(table, refresh=True)


def _move_logs(source: TextIO, target: TextIO) -> None:
    """mlagents' loggers hold the standard output that they were made with."""
    for logger in list(logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if isinstance(handler, logging.StreamHandler) and handler.stream is source:
                handler.setStream(target)

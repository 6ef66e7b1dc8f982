"""The experience buffer against this machine's memory."""

import math
from collections.abc import Iterator

from mla_toolkit.config.trainer_config import ON_POLICY_TRAINERS, SAC_TRAINERS
from mla_toolkit.findings import Finding, Rule, Severity
from mla_toolkit.rules.behavior.subject import Subject
from mla_toolkit.rules.config.wording import USE_HARDENED_SAC
from mla_toolkit.specs import BehaviorSpec

BUFFER_MEMORY = Rule(
    "buffer-exceeds-memory",
    Severity.WARNING,
    "The full buffer will not fit in this machine's memory.",
    "mlagents-learn takes about 2.4 KB for each stored step, plus 4 bytes for each observed value."
    " `hardened_sac` has no such overhead, and keeps PNG images at 1 byte a value. The run starts"
    " well, and slows down or is killed hours later. This is a warning from 80% of the memory, and"
    " an error from twice the memory, which swapping cannot absorb.",
)

_STOCK_OVERHEAD = 2400  # bytes of Python objects for each step
_FLOAT = 4
_GB = 1024**3


def bytes_per_step(spec: BehaviorSpec, compact: bool, memory_size: int = 0) -> int:
    observed = sum(
        math.prod(sensor.shape)
        * (1 if compact and _is_8_bit(sensor.compressed, sensor.shape) else _FLOAT)
        for sensor in spec.observations
    )
    memories = 2 * memory_size
    rest = _FLOAT * (spec.continuous + len(spec.branches) + memories + 1) + sum(spec.branches)
    return observed + rest + (0 if compact else _STOCK_OVERHEAD)


def _is_8_bit(compressed: bool | None, shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and compressed is not False  # PNG is Unity's default


def check_memory(subject: Subject, memory: int) -> Iterator[Finding]:
    trainer, kind = subject.trainer, subject.trainer["trainer_type"]
    buffer, steps = trainer["hyperparameters.buffer_size"], trainer["max_steps"]
    if not (subject.config.trains and buffer and steps):
        return
    if kind not in (*SAC_TRAINERS, *ON_POLICY_TRAINERS):
        return
    spec, remembered = subject.behavior.spec, trainer["network_settings.memory.memory_size"] or 0
    is_compact = kind in SAC_TRAINERS and not subject.trains_with_stock_sac
    each = bytes_per_step(spec, is_compact, remembered)
    needed = min(buffer, steps, 10**18) * each
    if needed < 0.8 * memory:
        return
    fitting = int(float(f"{memory // 2 // each:.2g}"))
    fix = f"Set `buffer_size: {fitting}`, or shrink the observations."
    if fitting < (trainer["hyperparameters.batch_size"] or 0):
        fix = f"Shrink the observations: only about {fitting:,} steps fit, less than one batch."
    compact = min(buffer, steps, 10**18) * bytes_per_step(spec, True, remembered)
    if subject.trains_with_stock_sac and compact < 0.8 * memory:
        fix += f" Or {USE_HARDENED_SAC}, which needs {compact / _GB:,.1f} GB."
    certain = needed > 2 * memory and not subject.behavior.unknown_observations
    yield subject.finding(
        BUFFER_MEMORY,
        f"A buffer of {min(buffer, steps):,} steps of {subject.title} takes about"
        f" {needed / _GB:,.1f} GB of RAM ({each / 1024:,.1f} KB a step), and this machine has"
        f" {memory / _GB:,.1f} GB. As it fills, the run will slow to a crawl or be killed.",
        fix,
        trainer.at("hyperparameters.buffer_size"),
        Severity.ERROR if certain else Severity.WARNING,
    )

"""The flags of mlagents-learn, declared without importing mlagents."""

import argparse
from typing import Any, NamedTuple


class Flag(NamedTuple):
    option: str
    dest: str  # also the setting's key in a config
    type: type
    default: Any
    help: str


FLAGS = (
    Flag("--env", "env_path", str, None, "the Unity build to launch"),
    Flag("--run-id", "run_id", str, "ppo", "the run's folder under the results folder"),
    Flag("--resume", "resume", bool, False, "continue the run of that id"),
    Flag("--force", "force", bool, False, "start over although that run exists"),
    Flag("--initialize-from", "initialize_from", str, None, "start from this run's weights"),
    Flag("--results-dir", "results_dir", str, "results", "the results folder"),
    Flag("--inference", "inference", bool, False, "run the policy without training it"),
    Flag("--deterministic", "deterministic", bool, False, "always take the likeliest action"),
    Flag("--seed", "seed", int, -1, "the random seed; -1 picks one"),
    Flag("--base-port", "base_port", int, 5005, "the first port that builds connect to"),
    Flag("--num-envs", "num_envs", int, 1, "how many copies of the build to run"),
    Flag("--num-areas", "num_areas", int, 1, "how many training areas each copy makes"),
    Flag("--timeout-wait", "timeout_wait", int, 60, "seconds to wait for Unity"),
    Flag("--env-args", "env_args", list, None, "pass the rest of the line to the build"),
    Flag("--max-lifetime-restarts", "max_lifetime_restarts", int, 10, "for each copy; -1: any"),
    Flag("--restarts-rate-limit-n", "restarts_rate_limit_n", int, 1, "in one period; -1: any"),
    Flag("--restarts-rate-limit-period-s", "restarts_rate_limit_period_s", int, 60, "that period"),
    Flag("--width", "width", int, 84, "the build's window width"),
    Flag("--height", "height", int, 84, "the build's window height"),
    Flag("--quality-level", "quality_level", int, 5, "Unity's quality level"),
    Flag("--time-scale", "time_scale", float, 20, "Unity's Time.timeScale"),
    Flag("--target-frame-rate", "target_frame_rate", int, -1, "Unity's target frame rate"),
    Flag("--capture-frame-rate", "capture_frame_rate", int, 60, "Unity's capture frame rate"),
    Flag("--no-graphics", "no_graphics", bool, False, "run the build without rendering"),
    Flag("--no-graphics-monitor", "no_graphics_monitor", bool, False, "render the first copy only"),
    Flag("--torch-device", "device", str, None, "such as cpu, cuda or cuda:0"),
    Flag("--debug", "debug", bool, False, "log in detail"),
    Flag("--load", "load_model", bool, False, argparse.SUPPRESS),
    Flag("--train", "train_model", bool, False, argparse.SUPPRESS),
)
REMOVED_FLAGS = ("--torch", "--tensorflow")  # mlagents still accepts these, and ignores them
_GIVEN = "given_learn_flags"


class _Remember(argparse.Action):
    """A flag beats the config only where it was typed, even if its value is the default."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        value = True if self.nargs == 0 else values
        setattr(namespace, self.dest, value)
        setattr(namespace, _GIVEN, {**given_flags(namespace), self.dest: value})


def add_learn_flags(parser: argparse.ArgumentParser) -> None:
    """Add every flag of mlagents-learn, with its dest and default. The config is not added."""
    group = parser.add_argument_group("flags of mlagents-learn")
    for flag in FLAGS:
        shape: dict[str, Any] = {"type": flag.type}
        if flag.type in (bool, list):
            shape = {"nargs": 0 if flag.type is bool else argparse.REMAINDER}
        group.add_argument(
            flag.option,
            dest=flag.dest,
            default=flag.default,
            help=flag.help,
            action=_Remember,
            metavar={int: "N", float: "X"}.get(flag.type),
            **shape,
        )
    group.add_argument(*REMOVED_FLAGS, action="store_true", dest="removed", help=argparse.SUPPRESS)


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were typed, by dest."""
    return dict(getattr(args, _GIVEN, {}))

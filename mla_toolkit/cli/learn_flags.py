"""Taking the flags of mlagents-learn on a command line."""

import argparse
from typing import Any

from mla_toolkit.config.flags import FLAGS, REMOVED_FLAGS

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


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="overrides",
        metavar="KEY=VALUE",
        help="use this value in place of the config's, such as batch_size=256, or"
        " Racecar:hidden_units=64 for one behavior; may repeat",
    )


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were typed, by dest."""
    return dict(getattr(args, _GIVEN, {}))

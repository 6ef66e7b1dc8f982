"""mla-validate: will this config train on this environment, as written?"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace

from mla_toolkit import __version__
from mla_toolkit.api.validate import validate
from mla_toolkit.cli import shell
from mla_toolkit.cli.learn_flags import add_learn_flags, given_flags
from mla_toolkit.cli.source_flags import add_source_flags, source_request
from mla_toolkit.config.schema import SCHEMA_PATH
from mla_toolkit.errors import ToolkitError
from mla_toolkit.findings.formats import write_report
from mla_toolkit.plain_text import printable
from mla_toolkit.rules import catalog

_PROGRAM = "mla-validate"
_USAGE = "%(prog)s CONFIG [--project PATH | --editor | --env BUILD | --spec FILE | --mock NAME] ..."
_EXIT_CODES = "Exit 0: no errors. 1: errors, or warnings with --strict. 2: the check could not run."


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    return shell.run_command(_PROGRAM, lambda: _run(args))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        usage=_USAGE,
        description="Check, before training, that an ML-Agents config will train as written.",
        epilog=_EXIT_CODES,
    )
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help="the trainer config, a YAML file")
    add("--fix", action="store_true", help="make the unambiguous edits to the config")
    add("--diff", action="store_true", help="show those edits; without --fix, write nothing")
    add("--python", metavar="PATH", help="check the packages of this Python or environment folder")
    add("--explain", nargs="?", const="", metavar="RULE", help="describe a rule, or list them all")
    add("--schema", action="store_true", help="print the JSON Schema of a config, for editors")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    add_source_flags(parser, player_flags=False)
    shell.add_report_flags(parser)
    add_learn_flags(parser)
    return parser


def _run(args: argparse.Namespace) -> int:
    if args.explain is not None:
        print(catalog.explain(args.explain) if args.explain else catalog.overview())
        return 0
    if args.schema:
        sys.stdout.write(SCHEMA_PATH.read_text(encoding="utf-8"))
        return 0
    request = source_request(args)
    if args.config is None and (args.fix or args.diff or not (request.given or args.python)):
        raise ToolkitError("No config was given.", f"Run: {_PROGRAM} CONFIG.yaml, or see --help.")
    diff = _fix(args) if args.fix or args.diff else ""
    with shell.logs_to_stderr():
        report = validate(
            args.config, request, given_flags(args), python=args.python, ignore=args.ignore
        )
    if args.diff and args.format == "json":
        report = replace(report, details={**report.details, "diff": diff})
    elif args.diff and diff:
        stream = sys.stdout if args.format == "text" else sys.stderr
        print("\t".join(map(printable, diff.split("\t"))), file=stream)
    write_report(report, args.format, sys.stdout)
    return report.exit_code(args.strict)


def _fix(args: argparse.Namespace) -> str:
    from mla_toolkit.api.fix import fix_config

    with shell.logs_to_stderr():
        fix = fix_config(args.config, args.ignore)
    if args.fix:
        fix.write()
        for finding in fix.mended:
            print(printable(f"Fixed {finding.place}: {finding.rule}"), file=sys.stderr)
    if not fix.mended:
        print("No finding has an automatic fix.", file=sys.stderr)
    return fix.diff()

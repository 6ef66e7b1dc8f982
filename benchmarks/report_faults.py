"""Each fault that mla-report names, made on the mock by real training, beside healthy runs.

Run: python benchmarks/report_faults.py [FOLDER] [--seeds N] [--only CASE ...]
Runs that FOLDER already holds are not trained again. Exits 1 on a miss or a false alarm.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.runs.cases import FAULTS, HEALTHY, trained

HEALTHY_SEEDS = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=2, help="for each fault")
    parser.add_argument("--only", nargs="+", metavar="CASE")
    args = parser.parse_args()

    from mla_toolkit.api.report import report_runs

    wrong = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in (HEALTHY | FAULTS).items():
            if args.only and name not in args.only:
                continue
            seeds = range(1, 1 + (args.seeds if case.rule else HEALTHY_SEEDS))
            runs = [trained(name, case, seed, args.folder or Path(scratch)) for seed in seeds]
            found = [sorted({each.rule for each in report_runs(run).findings}) for run in runs]
            right = sum(rules == ([case.rule] if case.rule else []) for rules in found)
            wrong += len(runs) - right
            named = "; ".join(dict.fromkeys(", ".join(rules) or "nothing" for rules in found))
            print(f"{name:20} {right} of {len(runs)} right   {named}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())

"""A static mla-validate against `mlagents-learn --help`. The target is a tenth of its time.

Run: python benchmarks/validate_startup.py
"""

import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / "configs" / "racecar_sac.yaml"
SPEC = "behaviors: {Racecar: {observations: [{name: V, shape: [2]}], continuous: 2, branches: [1]}}"
ROUNDS = 7
TARGET = 0.1
BASELINE = "mlagents-learn --help"


def seconds(program: str, arguments: list[object], exit_code: int) -> float:
    executable = shutil.which(program, path=sysconfig.get_path("scripts"))
    start = time.perf_counter()
    result = subprocess.run([str(executable), *map(str, arguments)], capture_output=True)
    elapsed = time.perf_counter() - start
    if result.returncode != exit_code or b"Traceback" in result.stderr:
        raise SystemExit(f"{program} exited with {result.returncode}: {result.stderr.decode()}")
    return elapsed


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        spec, typo = Path(folder, "spec.yaml"), Path(folder, "typo.yaml")
        spec.write_text(SPEC, encoding="utf-8")
        typo.write_bytes(CONFIG.read_bytes().replace(b"hidden_units", b"hiden_units"))
        commands: dict[str, tuple[str, list[object], int]] = {
            BASELINE: ("mlagents-learn", ["--help"], 0),
            "mla-validate CONFIG": ("mla-validate", [CONFIG], 0),
            "mla-validate CONFIG, with a typo": ("mla-validate", [typo], 1),
            "mla-validate CONFIG --spec FILE": ("mla-validate", [CONFIG, "--spec", spec], 1),
        }
        # The commands take turns, and the first round only warms the file cache.
        rounds = [[seconds(*command) for command in commands.values()] for _ in range(ROUNDS + 1)]
    medians = dict(
        zip(commands, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True)
    )
    print(f"Median of {ROUNDS} runs, whole process")
    for name, median in medians.items():
        ratio = median / medians[BASELINE]
        verdict = "" if name == BASELINE else "met" if ratio < TARGET else "MISSED"
        print(f"{name:34} {median:6.3f} s  {ratio:6.3f}  {verdict}".rstrip())


if __name__ == "__main__":
    main()

"""How long `mla-validate --project` takes, and how that grows with the size of a scene.

    python benchmarks/project_scan.py

Needs the corpus (MLA_CORPUS, default ../shared/corpus). Every time is the best of a few runs.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

from mla_toolkit.api.validate import validate
from mla_toolkit.sources import SourceRequest
from mla_toolkit.unity.project.reader import read_project

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("MLA_CORPUS", ROOT.parent / "shared" / "corpus"))
COMMAND = "import sys; from mla_toolkit.cli.validate import main; sys.exit(main())"
TARGET_SECONDS = 2.0
RUNS = 3


def best_seconds(job: Callable[[], object], runs: int = RUNS) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-c", COMMAND, *map(str, arguments)], check=True, capture_output=True
    )


def parse_with_pyyaml(project: Path) -> None:
    """The least that a reader built on a YAML library would have to do."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for path in (*project.rglob("*.unity"), *project.rglob("*.prefab")):
        text = re.sub(r"(?m)^--- !u!.*", "---", path.read_text(encoding="utf-8"))
        list(yaml.compose_all(text, loader))


def example_project() -> None:
    examples = CORPUS / "unity-examples"
    project, config = examples / "Project", examples / "config" / "ppo" / "Crawler.yaml"
    print(f"Unity's example project (target: the whole command in under {TARGET_SECONDS:g} s)")
    for label, arguments in (("one config", [config]), ("every scene and model", [])):
        seconds = best_seconds(partial(command, *arguments, "--project", project))
        verdict = "met" if seconds < TARGET_SECONDS else "MISSED"
        print(f"  whole command, {label}: {seconds:.2f} s, {verdict}")
    ours = best_seconds(partial(read_project, project))
    baseline = best_seconds(partial(parse_with_pyyaml, project), runs=1)
    print(f"  reading and resolving: {ours:.2f} s, {ours / baseline:.2f} of the time that PyYAML")
    print(f"  takes just to parse the same files ({baseline:.2f} s)")


def repeated(scene: str, copies: int) -> str:
    """The scene's objects, agents included, `copies` times over under new ids."""
    start = scene.index("--- !u!")
    local_id = re.compile(r"(?m)(^--- !u!\d+ &|\{fileID: )([1-9]\d*)(?=\}|$| stripped)")

    def copy(number: int) -> str:
        return local_id.sub(lambda m: f"{m[1]}{int(m[2]) + number * 2**40}", scene[start:])

    return scene[:start] + "".join(map(copy, range(copies)))


def growth() -> None:
    largest = max(CORPUS.rglob("*.unity"), key=lambda path: path.stat().st_size)
    print(f"Copies of the largest scene, {largest.relative_to(CORPUS)} (target: a ratio near 1)")
    first = None
    for copies in (1, 2, 5, 10):
        with tempfile.TemporaryDirectory() as folder:
            scene = Path(folder, "Assets", largest.name)
            scene.parent.mkdir()
            scene.write_text(
                repeated(largest.read_text(encoding="utf-8"), copies), encoding="utf-8"
            )
            agents = len(read_project(folder).unity_files[0].agents)
            seconds = best_seconds(partial(validate, None, SourceRequest(project=folder)))
            megabytes = scene.stat().st_size / 1e6
        first = first or seconds / megabytes
        print(
            f"  {copies:2} x: {megabytes:4.1f} MB, {agents:3} agents, {seconds:.2f} s;"
            f" time per MB against one copy: {seconds / megabytes / first:.2f}"
        )


if __name__ == "__main__":
    if not CORPUS.is_dir():
        sys.exit(f"No corpus at {CORPUS}; set MLA_CORPUS.")
    example_project()
    growth()

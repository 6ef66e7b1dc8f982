"""Run the installed commands on a Python without mlagents, from a folder with the samples."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

CORPUS = Path(os.environ["MLA_CORPUS"])
CONFIG = "configs/racecar_sac.yaml"


def expect(code: int, said: str, command: str, *arguments: object) -> str:
    line = [str(Path(sys.executable).with_name(command)), *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=120)
    output = done.stdout + done.stderr
    if done.returncode != code or said not in output or "Traceback" in output:
        sys.exit(f"{line} exited {done.returncode}; expected {code} and {said!r}:\n{output}")
    print(f"ok: {command} {' '.join(line[1:])}")
    return done.stdout


def main() -> None:
    if importlib.util.find_spec("mlagents") or importlib.util.find_spec("torch"):
        sys.exit("This check is for an environment without mlagents and torch.")
    demo, model = (next(CORPUS.rglob(name)) for name in ("Expert3DBall.demo", "3DBall.onnx"))
    broken = next(Path("unity_samples").rglob("*Broken.prefab"))
    ball = CORPUS / "unity-examples" / "config" / "ppo" / "3DBall.yaml"

    expect(0, "0 errors", "mla-validate", CONFIG)
    saving = ("--save-spec", "kart.yaml")
    expect(1, "single-choice-branch", "mla-validate", CONFIG, "--project", broken, *saving)
    report = expect(1, "", "mla-validate", CONFIG, "--spec", "kart.yaml", "--format", "json")
    if json.loads(report)["behaviors"]["Racecar"]["branches"] != [1]:
        sys.exit(f"The saved spec lost its branch:\n{report}")
    for source in (demo, model):
        expect(0, "continuous", "mla-validate", ball, "--spec", source)
    expect(0, "0 errors", "mla-validate", ball, "--project", CORPUS / "unity-examples" / "Project")
    expect(0, "Discrete Branches", "mla-validate", "--explain", "single-choice-branch")
    project = CORPUS / "unity-examples" / "Project"
    scene = next(project.rglob("3DBall.unity"))
    expect(0, "mla-learn", "mla-init", "--project", scene, "-o", "ball.yaml", "--force")
    runs = CORPUS / "unity-ai-park" / "Assets" / "results"
    expect(0, "RollerBall", "mla-report", runs)
    if importlib.util.find_spec("onnxruntime"):
        expect(0, "0 errors", "mla-onnx", "check", model, "--spec", demo)
    else:
        expect(2, "needs onnxruntime", "mla-onnx", "check", model)

    advice = "mla-setup"
    expect(2, advice, "mla-validate", CONFIG, "--mock", "racecar")
    expect(2, advice, "mla-mock", "racecar")
    expect(2, advice, "mla-learn", CONFIG, "--mock", "racecar-fixed")
    expect(2, advice, "mla-onnx", "export", next(CORPUS.rglob("*.pt")), "-o", "out.onnx")
    expect(2, advice, "mla-sweep", CONFIG, "--mock", "racecar-fixed")
    expect(2, advice, "mla-sweep", "--show")
    expect(0, "mlagents==1.1.0", "mla-setup", "--dry-run")


if __name__ == "__main__":
    main()

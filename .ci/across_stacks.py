"""Hand one run back and forth between two environments, under mlagents-learn and mla-learn.

python .ci/across_stacks.py PINNED_ENVIRONMENT CURRENT_ENVIRONMENT
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 300  # in each turn
SENSOR = {"name": "Vector", "shape": [4]}
MOCK = {
    "behaviors": {
        "Solo": {"observations": [SENSOR], "continuous": 2, "branches": [3]},
        "Rivals": {"observations": [SENSOR], "branches": [3], "teams": [0, 1], "group_size": 2},
        "Learner": {"observations": [SENSOR], "continuous": 2},
    }
}
TROUBLE = re.compile("Failed to load|Did not (find|expect) these|unable to load|Traceback")


def config(steps: int) -> dict[str, object]:
    def behavior(trainer: str, **hyperparameters: object) -> dict[str, object]:
        return {
            "trainer_type": trainer,
            "hyperparameters": {"batch_size": 16, "buffer_size": 128, **hyperparameters},
            "network_settings": {"hidden_units": 8, "num_layers": 1, "normalize": True},
            "max_steps": steps,
            "time_horizon": 8,
        }

    return {
        "behaviors": {
            "Solo": behavior("sac", steps_per_update=10, save_replay_buffer=True),
            "Rivals": behavior("poca") | {"self_play": {"save_steps": 100, "swap_steps": 100}},
            "Learner": behavior("ppo"),
        }
    }


def run(environment: Path, folder: Path, program: str, *arguments: object) -> str:
    line = [str(environment / "bin" / program), *map(str, arguments)]
    done = subprocess.run(line, cwd=folder, capture_output=True, encoding="utf-8", timeout=900)
    output = done.stdout + done.stderr
    if done.returncode or TROUBLE.search(output):
        sys.exit(f"{line} exited {done.returncode}:\n{output}")
    return output


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def hand_over(program: str, turns: list[Path], folder: Path) -> None:
    (folder / "mock.yaml").write_text(json.dumps(MOCK), encoding="utf-8")
    reached = 0
    for turn, environment in enumerate(turns):
        (folder / "config.yaml").write_text(json.dumps(config(reached + STEPS)), encoding="utf-8")
        flags = ["--run-id", "run", "--seed", turn, "--base-port", free_port()]
        flags += ["--resume"] if turn else []
        flags += ["--env", environment / "bin" / "mla-mock", "--env-args", "mock.yaml"]
        output = run(environment, folder, program, "config.yaml", *flags)
        status = json.loads((folder / "results/run/run_logs/training_status.json").read_bytes())
        # A run that had started afresh would end at the same step.
        if turn and not re.search(r"(?i)resum\w+ .*step [1-9]", output):
            sys.exit(f"{program} in {environment} did not resume:\n{output}")
        for name in MOCK["behaviors"]:
            steps = [checkpoint["steps"] for checkpoint in status[name]["checkpoints"]]
            if steps[-1] < reached + STEPS or (turn and steps[0] >= reached + STEPS):
                sys.exit(f"{name} has the checkpoints {steps} after turn {turn}:\n{output}")
        reached = max(status[name]["final_checkpoint"]["steps"] for name in MOCK["behaviors"])
        print(f"ok: {program} reached step {reached} in {environment}", flush=True)


def main(pinned: Path, current: Path) -> None:
    for program in ("mlagents-learn", "mla-learn"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            hand_over(program, [current, pinned, current], folder)
            if program == "mla-learn":
                run(pinned, folder, "mla-onnx", "check", "results/run")


if __name__ == "__main__":
    main(*(Path(path).absolute() for path in sys.argv[1:]))

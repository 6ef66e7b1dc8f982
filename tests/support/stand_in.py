"""A player that shares no code with the mock, for what the mock would never send."""

import os
import shutil
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

_PLAYER = """\
import os, subprocess, sys, time
import grpc
from google.protobuf.json_format import ParseDict
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

def option(name):
    return sys.argv[sys.argv.index(name) + 1]

def log(text):
    with open(option("-logFile"), "a") as file:
        print(text, file=file)

def remember(pid):
    with open(os.path.join(os.path.dirname(__file__), "pids"), "a") as file:
        print(pid, file=file)

channel = grpc.insecure_channel(
    "localhost:" + option("--mlagents-port"), [("grpc.enable_http_proxy", 0)]
)
call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

def send(output=None, status=200):
    message = ParseDict({"header": {"status": status}, "unity_output": output}, UnityMessageProto())
    if UnityMessageProto.FromString(call(message.SerializeToString())).header.status != 200:
        sys.exit()

def greet(package="3.0.0", protocol="1.5.0"):
    hello = {"communication_version": protocol, "package_version": package}
    send({"rl_initialization_output": {**hello, "capabilities": {"baseRLCapabilities": True}}})
    send()

def vector(*values, shape=None):
    return {"name": "Eyes", "shape": shape or [len(values)], "float_data": {"data": list(values)}}

def agent(*observations, **fields):
    return {"observations": list(observations), **fields}

known = set()

def step(infos, side_channel=""):
    new = [{"brain_name": name, "action_spec": {"num_continuous_actions": 1}}
           for name in infos if name not in known]
    known.update(infos)
    listed = {name: {"value": agents} for name, agents in infos.items()}
    send({"rl_output": {"agentInfos": listed, "side_channel": side_channel},
          "rl_initialization_output": {"brain_parameters": new}})

def play(steps):
    for count in range(steps):
        step({"Bot?team=0": [agent(vector(count % 3 / 3), reward=count % 2, id=7)]})

remember(os.getpid())
"""


def stand_in(folder, script):
    """An executable that runs `script` after the definitions above."""
    path = source = folder / "player.x86_64"
    if os.name == "nt":  # setuptools' launcher runs the script that lies beside it
        path, source = folder / "player.exe", folder / "player-script.py"
        shutil.copy(Path(find_spec("setuptools").origin).with_name("cli-64.exe"), path)
    source.write_text(f"#!{sys.executable}\n{_PLAYER}{textwrap.dedent(script)}", encoding="utf-8")
    path.chmod(0o755)
    return path


def started_pids(player):
    return [int(pid) for pid in player.with_name("pids").read_text(encoding="utf-8").split()]

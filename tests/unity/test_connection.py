"""Players that fail, and what is left afterwards."""

import contextlib
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from mla_toolkit.errors import ToolkitError
from mla_toolkit.mock.environment import open_mock
from mla_toolkit.sources import SourceRequest, read_source
from mla_toolkit.unity.live.connection import connect, open_link
from tests.support.console import CTRL_BREAK, CTRL_C, console_event
from tests.support.players import spec_of
from tests.support.stand_in import stand_in, started_pids

WINDOWS = sys.platform == "win32"
KILLED = "exit code 9" if WINDOWS else "signal SIGKILL"


def running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def listening(port):
    sockets = psutil.Process().net_connections()
    return {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr.port == port}


def failure(player, port, timeout=60):
    with pytest.raises(ToolkitError) as caught:
        read_source(SourceRequest(env=player, base_port=port, timeout_wait=timeout, probe_steps=20))
    assert not listening(port)
    return str(caught.value)


def test_it_listens_on_loopback_only_and_frees_the_port(free_port):
    link = open_link(port=free_port)
    try:
        addresses = {address.removeprefix("::ffff:") for address in listening(free_port)}
        assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1"}
    finally:
        link.close()
    assert not listening(free_port)


def test_a_port_in_use(free_port):
    with socket.create_server(("127.0.0.1", free_port)), pytest.raises(ToolkitError) as caught:
        connect(port=free_port)
    assert f"Port {free_port} is already in use" in str(caught.value)


def test_builds_that_cannot_start(tmp_path, free_port):
    assert "was not found" in failure(tmp_path / "Game", free_port)
    assert "finds no build" in failure(tmp_path, free_port)
    player = stand_in(tmp_path, "")
    player.write_bytes(b"MZ, for another system")
    assert "built for this operating system" in failure(player, free_port)
    if not WINDOWS:
        player.chmod(0o644)
        assert "chmod +x" in failure(player, free_port)


def test_nobody_presses_play(free_port):
    with pytest.raises(ToolkitError, match=r"Editor did not connect.*Press Play"):
        connect(port=free_port, timeout=0.1)
    assert not listening(free_port)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("os._exit(3)", "died before it connected, with exit code 3"),
        ("greet(); play(5); os.kill(os.getpid(), 9)", f"died at step 5, with {KILLED}"),
        ("greet(); play(5); send(status=400)", "quit at step 5"),
        ("greet()\nwhile True: step({})", "no agent asked for a decision in 20 steps"),
    ],
)
def test_a_player_that_stops(tmp_path, free_port, script, message):
    player = stand_in(tmp_path, f"log('last words')\n{script}")
    text = failure(player, free_port)
    assert message in text and "last words" in text
    assert not any(map(running, started_pids(player)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("", "did not connect"),
        ("greet()", "no agent asked for a decision"),
        ("greet(); step({'Bot': [agent(vector(0), done=True)]})", "no agent asked for a decision"),
        ("greet(); play(4)", "stopped responding at step 4"),
    ],
)
def test_a_player_that_hangs_is_killed_with_its_children(tmp_path, free_port, script, message):
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(90)'])"
    player = stand_in(
        tmp_path, f"log('last words'); remember({child}.pid)\n{script}\ntime.sleep(90)"
    )
    text = failure(player, free_port, timeout=8)
    assert message in text and "last words" in text
    wait_until(lambda: not any(map(running, started_pids(player))))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("greet(package='9.0.0', protocol='2.0.0')", "package 9.0.0, whose protocol"),
        ("call(b'\\xff\\xff\\xff')", "not an ML-Agents message"),
        ("play(1)", "without the ML-Agents handshake"),
        (
            "greet(); step({'Bot': [agent({**vector(0), 'observation_type': 9})]})",
            "a spec that this mlagents-envs cannot read",
        ),
        ("greet(); step({'Bot': [agent(vector(0, shape=[-1]))]})", "shape [-1]"),
    ],
)
def test_a_player_that_speaks_something_else(tmp_path, free_port, script, message):
    assert message in failure(stand_in(tmp_path, script), free_port)


@pytest.mark.slow
@pytest.mark.skipif(WINDOWS, reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_player(tmp_path, free_port, number):
    playing = tmp_path / "playing"
    player = stand_in(tmp_path, f"greet(); play(3); open({str(playing)!r}, 'w'); time.sleep(90)")
    script = (
        "import signal, sys; from mla_toolkit.cli.validate import main;"
        " signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    config = tmp_path / "config.yaml"
    config.write_text("behaviors: {Bot: {trainer_type: ppo}}", encoding="utf-8")
    arguments = [str(config), "--env", str(player), "--base-port", str(free_port)]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE
    ) as cli:
        wait_until(playing.exists)
        cli.send_signal(number)
        _, errors = cli.communicate(timeout=60)
    assert cli.returncode == 130 and b"Traceback" not in errors
    assert not any(map(running, started_pids(player)))


@pytest.mark.skipif(not WINDOWS, reason="needs Windows' console events")
@pytest.mark.parametrize("event", [CTRL_C, CTRL_BREAK])
def test_a_console_event_leaves_no_player(tmp_path, free_port, event):
    playing = tmp_path / "playing"
    player = stand_in(tmp_path, f"greet(); play(3); open({str(playing)!r}, 'w'); time.sleep(90)")
    script = f"{console_event(event, playing)}from mla_toolkit.cli.validate import main; main()"
    arguments = ["--env", str(player), "--base-port", str(free_port)]
    cli = subprocess.run([sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE)
    assert b"interrupted" in cli.stderr and b"Traceback" not in cli.stderr
    wait_until(lambda: not any(map(running, started_pids(player))))


def test_python_exits_although_a_connection_was_left_open(tmp_path, free_port):
    player = stand_in(tmp_path, "greet(); play(9)")
    script = (
        "from mla_toolkit.unity.live.connection import connect;"
        f" connect({str(player)!r}, {free_port}).reset()"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
    assert not any(map(running, started_pids(player)))


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("package", ["2.0.1", "3.0.0"])
def test_upright_images_are_the_same_from_every_package(package, compressed):
    def picture(package, upright):
        camera = [{"shape": [3, 4, 6], "compressed": compressed}]
        spec = spec_of(package_version=package, observations=camera, continuous=2)
        with open_mock(spec, upright_images=upright) as environment:
            environment.reset()
            return environment.get_steps("Agent?team=0")[0].obs[0]

    sound = picture("4.0.1", upright=False)
    np.testing.assert_array_equal(picture(package, upright=True), sound)
    unaffected = compressed and package == "3.0.0"
    assert np.array_equal(picture(package, upright=False), sound) == unaffected

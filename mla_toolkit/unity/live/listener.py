"""The gRPC server that Unity calls, on loopback unless another address is asked for."""

import errno
import ipaddress
import queue
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import grpc

from mla_toolkit.errors import ToolkitError

SERVICE = "communicator_objects.UnityToExternalProto"
OK, GOODBYE = 200, 400  # the status in a message's header
EDITOR_PORT = 5004
BUILD_PORT = 5005
_LARGEST_MESSAGE = 512 * 2**20


class Listener:
    """Hands each of the player's calls to `receive`, and holds it open until `reply`."""

    def __init__(self, port: int, address: str | None = None, loopback_too: bool = False) -> None:
        self.port = port
        self._put_back: bytes | None = None
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._last_reply: bytes | None = None
        addresses = _free_addresses(port, address, loopback_too)
        method = grpc.unary_unary_rpc_method_handler(self._exchange)
        self._worker = _DaemonWorker()
        self._server = grpc.server(
            self._worker,
            [grpc.method_handlers_generic_handler(SERVICE, {"Exchange": method})],
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", _LARGEST_MESSAGE),
            ],
        )
        try:
            for each in addresses:
                self._server.add_insecure_port(each)
        except RuntimeError as error:
            self._worker.shutdown()
            raise _port_in_use(port) from error
        self._server.start()

    def receive(self, seconds: float) -> bytes | None:
        if (call := self._put_back) is not None:
            self._put_back = None
            return call
        try:
            return self._calls.get(timeout=seconds)
        except queue.Empty:
            return None

    @property
    def has_call(self) -> bool:
        return self._put_back is not None or not self._calls.empty()

    def put_back(self, call: bytes) -> None:
        """Leave the open call for the next `receive`."""
        self._put_back = call

    def reply(self, message: bytes) -> None:
        self._replies.put(message)

    def close(self, last_reply: bytes) -> None:
        """Answer the open call, and any that is on its way, then free the port."""
        if self._last_reply is not None:
            return
        self._last_reply = last_reply
        self._replies.put(last_reply)
        self._server.stop(grace=0.5).wait(5)
        self._worker.shutdown()

    def _exchange(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        if self._last_reply is not None:
            return self._last_reply
        self._calls.put(request)
        return self._replies.get()


class _DaemonWorker(Executor):
    """One thread. A ThreadPoolExecutor holding a call open would keep Python from exiting."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._jobs = queue.SimpleQueue()
        threading.Thread(target=self._work, name="unity-listener", daemon=True).start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, lambda: fn(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, call = job
            future.set_result(call())


def listening_address(text: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None stands for loopback in both families."""
    if text is None or text.lower() == "localhost":
        return None
    try:
        return ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    except ValueError:
        raise ToolkitError(
            f"--listen {text} is not an IP address.",
            "Give an address of this machine without a port, or 0.0.0.0 for all of them. The port"
            " goes in --base-port.",
        ) from None


def _free_addresses(port: int, wanted: str | None, loopback_too: bool) -> list[str]:
    if not 0 < port < 65536:
        raise ToolkitError(f"{port} is not a port.", "Give --base-port a number from 1 to 65535.")
    if (address := listening_address(wanted)) is None:
        return _free_loopback_addresses(port)
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    if not _can_bind(family, str(address), port):
        raise _not_ours(str(address))
    asked = f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"
    if loopback_too and not address.is_unspecified:
        return list(dict.fromkeys([asked, *_free_loopback_addresses(port)]))
    return [asked]


def _free_loopback_addresses(port: int) -> list[str]:
    """Unity dials "localhost", which may resolve to either family."""
    if sys.platform != "linux":
        # Elsewhere loopback can be bound while a trainer holds the port on every interface.
        _can_bind(socket.AF_INET6, "::", port)
    _can_bind(socket.AF_INET, "127.0.0.1", port)
    has_ipv6 = _can_bind(socket.AF_INET6, "::1", port)
    return [f"127.0.0.1:{port}", f"[::1]:{port}"] if has_ipv6 else [f"127.0.0.1:{port}"]


def _can_bind(family: socket.AddressFamily, host: str, port: int) -> bool:
    """Try without listening. False means that this machine has no IPv6."""
    try:
        with socket.socket(family) as trial:
            if sys.platform != "win32":  # there it would let us share a port that is in use
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise _port_in_use(port) from error
        if family == socket.AF_INET6:
            return False
        if error.errno == errno.EADDRNOTAVAIL:
            raise _not_ours(host) from error
        raise ToolkitError(
            f"Cannot listen on port {port}: {error.strerror}.", "Choose another with --base-port."
        ) from error
    return True


def _not_ours(address: str) -> ToolkitError:
    return ToolkitError(
        f"Cannot listen on {address}: this machine has no such address.",
        "Give --listen the address by which the player reaches this machine, not the player's.",
    )


def _port_in_use(port: int) -> ToolkitError:
    return ToolkitError(
        f"Port {port} is already in use, most likely by another training run.",
        "Stop that run, or choose another port with --base-port (for the Editor, set the same one"
        " under Project Settings > ML-Agents).",
    )

"""Two gRPC servers that hold the player's call open until the trainer has an answer."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, Protocol

import grpc

from mla_toolkit.stop_signals import held_signals
from mla_toolkit.upstream.grpc_core import CoreServer

SERVICE = "communicator_objects.UnityToExternalProto"
_METHOD = "Exchange"
_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 512 * 2**20)]
_GRACE, _LONGEST_STOP = 0.5, 5.0  # seconds
_SECONDS_BETWEEN_ROUNDS = 0.1


class Server(Protocol):
    """Making one raises RuntimeError if an address cannot be bound."""

    def receive(self, seconds: float) -> bytes | None:
        """The open call's message. It stays the same until `reply`."""

    def reply(self, message: bytes) -> None: ...

    def close(self, last_reply: bytes) -> None:
        """Answer the open call, and any that is on its way, then free the port."""


class DirectServer:
    """Whoever waits for a call does gRPC's work, which spares each step several thread switches."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._core = CoreServer(f"/{SERVICE}/{_METHOD}", addresses, _OPTIONS)
        self._turn = threading.Lock()
        self._closed = False
        threading.Thread(target=self._stand_in, name="unity-listener", daemon=True).start()

    def receive(self, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        if self._closed:
            time.sleep(seconds)
            return None
        with held_signals, self._turn:
            while self._core.request is None and not self._closed:
                if not self._core.work(deadline - time.monotonic()):
                    break
            return self._core.request

    def reply(self, message: bytes) -> None:
        with held_signals, self._turn:
            if self._core.request is not None:  # or another thread has closed it
                self._core.answer(message)

    def close(self, last_reply: bytes) -> None:
        with held_signals:
            was_closed, self._closed = self._closed, True
            if was_closed:
                return
            with self._turn:
                self._catch_up()
                self._core.stop()
                if not self._see_off(last_reply, _GRACE):
                    self._core.cancel_calls()
                    self._see_off(last_reply, _LONGEST_STOP)

    def _see_off(self, last_reply: bytes, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._core.stopped and (left := deadline - time.monotonic()) > 0:
            if self._core.request is None:
                self._core.work(left)
            else:
                self._core.answer(last_reply)
        return self._core.stopped

    def _catch_up(self) -> None:
        while self._core.work(0):
            pass

    def _stand_in(self) -> None:
        """While the trainer is busy, a player that connects or pings still needs an answer."""
        while not self._core.stopped:
            time.sleep(_SECONDS_BETWEEN_ROUNDS)
            if self._turn.acquire(blocking=False):
                try:
                    self._catch_up()
                finally:
                    self._turn.release()


class ThreadedServer:
    """Slower, but it needs only grpcio's public names."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._open: bytes | None = None
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._last_reply: bytes | None = None
        method = grpc.unary_unary_rpc_method_handler(self._exchange)
        handler = grpc.method_handlers_generic_handler(SERVICE, {_METHOD: method})
        self._worker = _DaemonWorker()
        self._server = grpc.server(self._worker, [handler], options=_OPTIONS)
        try:
            for address in addresses:
                self._server.add_insecure_port(address)
        except RuntimeError:
            self._worker.shutdown()
            raise
        self._server.start()

    def receive(self, seconds: float) -> bytes | None:
        if self._open is None:
            try:
                self._open = self._calls.get(timeout=seconds)
            except queue.Empty:
                return None
        return self._open

    def reply(self, message: bytes) -> None:
        self._open = None
        self._replies.put(message)

    def close(self, last_reply: bytes) -> None:
        if self._last_reply is not None:
            return
        self._last_reply = last_reply
        self.reply(last_reply)
        self._server.stop(_GRACE).wait(_LONGEST_STOP)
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

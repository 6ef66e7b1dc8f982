"""Running a trainer that has `threaded: true`."""

import threading

from mlagents.torch_utils import default_device, torch
from mlagents.trainers.trainer import Trainer

from mla_toolkit.errors import ToolkitError

MOST_WAITING_TRAJECTORIES = 20  # as in stock: beyond these the environment waits for the trainer
_PATIENCE = 0.5  # seconds; Windows delivers no Ctrl-C to a wait without a limit


class TrainerThread:
    """Sleeps until there are trajectories. Its failure is raised in the main thread."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._work = threading.Event()
        self._advanced = threading.Event()
        self._stopping = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name=trainer.brain_name, daemon=True)
        self._thread.start()

    def advance(self) -> None:
        self._work.set()
        queues = self._trainer.trajectory_queues
        while any(queue.qsize() > MOST_WAITING_TRAJECTORIES for queue in queues):
            self.raise_failure()
            self._advanced.wait(_PATIENCE)
            self._advanced.clear()

    def raise_failure(self) -> None:
        error = self._error
        if isinstance(error, ToolkitError):
            raise error
        if error is not None:
            raise ToolkitError(
                f"The trainer thread of {self._trainer.brain_name} died of"
                f" {type(error).__name__}: {error}",
                "Run again with --resume --debug to see where.",
            ) from error

    def stop(self) -> None:
        """Return once the update under way is over."""
        self._stopping = True
        self._work.set()
        self._thread.join()

    def _run(self) -> None:
        if default_device().type == "cuda":
            torch.set_default_device(default_device())  # stock sets it for the main thread only
        try:
            while self._work.wait() and not self._stopping:
                self._work.clear()
                self._trainer.advance()
                self._advanced.set()
                if self._stopping:
                    return
        except BaseException as error:
            self._error = error
            self._advanced.set()

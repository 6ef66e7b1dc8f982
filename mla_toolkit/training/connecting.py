"""How each worker of a run reaches its build, the Editor or a mock."""

import os

from mlagents.trainers.settings import RunOptions
from mlagents_envs.logging_util import get_logger
from mlagents_envs.side_channel import SideChannel

from mla_toolkit.mock.environment import open_mock
from mla_toolkit.mock.scene import Scene
from mla_toolkit.training.player import Connect
from mla_toolkit.unity.live.connection import Connection, connect
from mla_toolkit.unity.live.listener import EDITOR_PORT

logger = get_logger(__name__)


def connector(options: RunOptions, seed: int, mock: Scene | None) -> Connect:
    """Ports, seeds and log files are those of mlagents-learn."""
    environment, engine = options.env_settings, options.engine_settings
    build, logs = environment.env_path, options.checkpoint_settings.run_logs_dir

    def connect_worker(worker: int, channels: list[SideChannel]) -> Connection:
        if mock is not None:
            return open_mock(mock, seed + worker, channels, environment.num_areas)
        if build is None:
            logger.info(
                f"Listening on port {EDITOR_PORT}. Start training by pressing the Play button in"
                " the Unity Editor, or stop with Ctrl-C."
            )
        return connect(
            build,
            None if build is None else environment.base_port + worker,
            seed=seed + worker,
            no_graphics=engine.no_graphics or (engine.no_graphics_monitor and worker > 0),
            timeout=environment.timeout_wait,
            arguments=environment.env_args or (),
            log_file=os.path.join(logs, f"Player-{worker}.log"),
            side_channels=channels,
            num_areas=environment.num_areas,
        )

    return connect_worker

"""How a player fails. Each error is also the one that stock raises in that case."""

from mlagents_envs import exception

from mla_toolkit.errors import ToolkitError
from mla_toolkit.unity.live.logs import Log


class PlayerQuit(ToolkitError, exception.UnityCommunicatorStoppedException):
    """The player said goodbye: Play was stopped, or the game called Application.Quit."""


class PlayerRestarted(ToolkitError, exception.UnityCommunicatorStoppedException):
    """The player began again with a handshake, as the Editor does after a script reload."""


class PlayerDied(ToolkitError, exception.UnityEnvironmentException):
    """The player's process ended without a goodbye."""


class PlayerSilent(ToolkitError, exception.UnityTimeOutException):
    """The player never connected, or stopped answering."""


class PlayerThrows(PlayerSilent):
    """The player sends nothing, because an exception aborts every step."""

    @classmethod
    def of(cls, player: str, step: int, log: Log) -> "PlayerThrows":
        complaint = next(each for each, _ in log.complaints.most_common() if each.aborts_step)
        return cls(
            f"{player} has sent nothing since step {step}, because an exception aborts each step."
            f" {complaint.message}",
            complaint.help,
        )


class MalformedStep(ToolkitError, exception.UnityObservationException):
    """The player sent something that does not fit its own spec."""

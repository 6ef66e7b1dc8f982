"""How a player fails. Each error is also the one that stock raises in that case."""

from mlagents_envs import exception

from mla_toolkit.errors import ToolkitError


class PlayerQuit(ToolkitError, exception.UnityCommunicatorStoppedException):
    """The player said goodbye: Play was stopped, or the game called Application.Quit."""


class PlayerDied(ToolkitError, exception.UnityEnvironmentException):
    """The player's process ended without a goodbye."""


class PlayerSilent(ToolkitError, exception.UnityTimeOutException):
    """The player never connected, or stopped answering."""


class MalformedStep(ToolkitError, exception.UnityObservationException):
    """The player sent something that does not fit its own spec."""

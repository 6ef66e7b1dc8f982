"""The sizes of the sensors that observe a hierarchy of bodies."""

from collections.abc import Collection

from mla_toolkit.unity.project.hierarchy import GameObject
from mla_toolkit.unity.project.objects import Object
from mla_toolkit.unity.project.serialized import ARTICULATION_BODY, JOINTS, RIGIDBODY

_POSE_PARTS = {"Translations": 3, "Rotations": 4, "LinearVelocity": 3}
_ON_BY_DEFAULT = ("UseModelSpaceTranslations", "UseModelSpaceRotations")
_FORCE_AND_TORQUE = 6
_PRISMATIC, _REVOLUTE, _SPHERICAL = 1, 2, 3
_LOCKED = 0


def rigidbody_size(sensor: Object, owner: GameObject) -> int:
    bodies = [node for node in owner.with_active_descendants() if _components(node, {RIGIDBODY})]
    # The first pose is the frame of reference: the virtual root if there is one, else the root.
    observed = bodies if sensor.target("VirtualRoot") else bodies[1:]
    jointed = sum(bool(_components(node, JOINTS)) for node in observed)
    forces = _FORCE_AND_TORQUE * jointed * sensor.flag("Settings.UseJointForces")
    return _pose_size(sensor) * len(observed) + forces


def articulation_size(sensor: Object, root: GameObject) -> int:
    nodes = root.with_active_descendants()
    bodies = [body for node in nodes for body in _components(node, {ARTICULATION_BODY})]
    size = _pose_size(sensor) * len(bodies)
    for body in bodies[1:]:
        joint = body.integer("m_ArticulationJointType")
        freedom = _degrees_of_freedom(body, joint)
        if sensor.flag("Settings.UseJointPositionsAndAngles"):
            size += freedom if joint == _PRISMATIC else 2 * freedom  # angles as sine and cosine
        if sensor.flag("Settings.UseJointForces"):
            size += freedom
    return size


def _degrees_of_freedom(body: Object, joint: int) -> int:
    if joint == _SPHERICAL:
        axes = ("m_SwingY", "m_SwingZ", "m_Twist")
        return sum(body.integer(axis, default=2) != _LOCKED for axis in axes)
    return int(joint in (_PRISMATIC, _REVOLUTE))


def _pose_size(sensor: Object) -> int:
    settings = {
        f"Use{space}Space{part}": size
        for space in ("Model", "Local")
        for part, size in _POSE_PARTS.items()
    }
    return sum(
        size
        for setting, size in settings.items()
        if sensor.flag(f"Settings.{setting}", default=setting in _ON_BY_DEFAULT)
    )


def _components(node: GameObject, kinds: Collection[int]) -> list[Object]:
    return [component for component in node.components if component.kind in kinds]

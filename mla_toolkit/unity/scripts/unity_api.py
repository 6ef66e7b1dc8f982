"""The result types of the UnityEngine members that observations are usually made from."""

SCALAR = "float"  # every number and bool: each adds one value
_SCALAR_NAMES = "float double int uint long short byte bool"
SCALARS = frozenset(_SCALAR_NAMES.split())


def _members(**names_by_type: str) -> dict[str, str]:
    return {name: result for result, names in names_by_type.items() for name in names.split()}


def _vector(own: str) -> dict[str, str]:
    return _members(
        float="Distance Dot Angle SignedAngle Magnitude SqrMagnitude",
        **{
            own: "normalized zero one up down left right forward back Cross Normalize Lerp Slerp"
            " LerpUnclamped ClampMagnitude MoveTowards Project ProjectOnPlane Reflect Scale Min Max"
            " Perpendicular"
        },
    )


# Whatever they are asked of, unless that is one of the project's own types.
ON_ANYTHING = _members(
    float="x y z w magnitude sqrMagnitude Length Count",
    Transform="transform",
    GameObject="gameObject",
)

# What an agent inherits.
ON_AGENT = _members(
    float="StepCount MaxStep CompletedEpisodes GetCumulativeReward enabled",
    Transform="transform",
    GameObject="gameObject",
)

ALWAYS_SCALAR = frozenset({"Mathf", "Math", "MathF", "Time"})

MEMBERS = {
    "Vector2": _vector("Vector2"),
    "Vector3": _vector("Vector3"),
    "Quaternion": _members(
        float="Angle Dot",
        Vector3="eulerAngles",
        Quaternion="normalized identity Euler Inverse LookRotation FromToRotation AngleAxis Lerp"
        " Slerp RotateTowards Normalize",
    ),
    "Transform": _members(
        float="childCount",
        Vector3="position localPosition eulerAngles localEulerAngles localScale lossyScale forward"
        " right up InverseTransformPoint InverseTransformDirection InverseTransformVector"
        " TransformPoint TransformDirection TransformVector",
        Quaternion="rotation localRotation",
        Transform="parent root GetChild Find",
    ),
    "GameObject": _members(float="activeSelf activeInHierarchy layer CompareTag"),
    "Rigidbody": _members(
        float="mass drag angularDrag linearDamping angularDamping isKinematic",
        Vector3="position velocity linearVelocity angularVelocity centerOfMass worldCenterOfMass"
        " GetPointVelocity",
        Quaternion="rotation",
    ),
    "Rigidbody2D": _members(
        float="mass rotation angularVelocity velocityX velocityY linearVelocityX linearVelocityY",
        Vector2="position velocity linearVelocity centerOfMass worldCenterOfMass",
    ),
    "ArticulationBody": _members(Vector3="velocity linearVelocity angularVelocity"),
    "CharacterController": _members(float="isGrounded", Vector3="velocity"),
    "NavMeshAgent": _members(float="remainingDistance speed", Vector3="velocity destination"),
    "WheelCollider": _members(float="rpm steerAngle motorTorque brakeTorque isGrounded"),
    "RaycastHit": _members(float="distance", Vector3="point normal"),
    "RaycastHit2D": _members(float="distance fraction", Vector2="point normal"),
    "Physics": _members(float="Raycast Linecast SphereCast CheckSphere", Vector3="gravity"),
    "Random": _members(float="value Range"),
    "Input": _members(float="GetAxis GetAxisRaw GetKey GetButton"),
}

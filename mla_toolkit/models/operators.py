"""The ONNX operators that Unity's inference libraries import, from their source and manuals."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Runtime:
    title: str
    operators: frozenset[str]
    opsets: range  # documented, and not enforced
    is_barracuda: bool = False


def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMMON = _listed("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout
    Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity
    ImageScaler InstanceNormalization LRN LSTM LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max
    MaxPool Mean Min Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Sign Sin
    Sinh Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh Tile TopK
    Transpose Unsqueeze Upsample Where Xor
""")
_BARRACUDA_3 = _COMMON | _listed("Erf HardSigmoid RoiAlign ScatterND")
_SENTIS = _BARRACUDA_3 | _listed("""
    Bernoulli CastLike Celu Compress CumSum Einsum GatherElements GatherND Gelu GreaterOrEqual
    GridSample HardSwish Hardmax IsInf IsNaN LayerNormalization Mod ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceSumSquare Scatter ScatterElements Shrink Size Softsign ThresholdedRelu
    Trilu
""")
_SENTIS_2_4 = _SENTIS | _listed("""
    Mish BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow HammingWindow HannWindow DFT
    STFT MelWeightMatrix
""")

RUNTIMES = {
    "barracuda-2": Runtime("Barracuda 2.0", _COMMON | {"MirrorPad"}, range(9, 10), True),
    "barracuda": Runtime("Barracuda 3.0", _BARRACUDA_3 | {"MirrorPad"}, range(9, 10), True),
    "sentis": Runtime("Sentis 2.1", _SENTIS, range(7, 16)),
    "inference-engine": Runtime("Inference Engine 2.2", _SENTIS | {"Mish"}, range(7, 16)),
    "sentis-2.4": Runtime("Sentis 2.4", _SENTIS_2_4, range(7, 16)),
}
_SINCE_PACKAGE = {
    (4, 0, 3): "sentis-2.4",
    (4,): "inference-engine",
    (3,): "sentis",
    (2, 3): "barracuda",
    (1,): "barracuda-2",
}


def version_numbers(version: str | None) -> tuple[int, ...]:
    """(3, 0, 0) for "3.0.0-exp.1" and for "3.0"; () for what is no version."""
    match = re.fullmatch(r"(\d{1,4})(?:\.(\d{1,4}))?(?:\.(\d{1,4}))?(?:[-+].*)?", version or "")
    return tuple(int(part or 0) for part in match.groups()) if match else ()


def runtime_of_package(version: str | None) -> str | None:
    """The library that a version of com.unity.ml-agents depends on."""
    numbers = version_numbers(version)
    return next((name for since, name in _SINCE_PACKAGE.items() if numbers >= since), None)


def package_uses_barracuda(version: str | None) -> bool | None:
    """None if the version does not tell."""
    runtime = runtime_of_package(version)
    return RUNTIMES[runtime].is_barracuda if runtime else None

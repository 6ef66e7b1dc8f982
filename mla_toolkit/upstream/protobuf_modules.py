"""mlagents' message classes on protobuf 4 and later.

Its `*_pb2` modules were written by a protoc of 2018, and build their descriptors in a way that
protobuf now refuses. Each also holds its whole .proto file in serialized form, which is all that
today's generated code holds. So we build the classes from that, on protobuf's C backend.
"""

from importlib import import_module
from types import CodeType, ModuleType

_PACKAGE = "mlagents_envs.communicator_objects."


def needs_rebuilding(name: str) -> bool:
    if not (name.startswith(_PACKAGE) and name.endswith("_pb2")):
        return False
    from google.protobuf import __version__

    return int(__version__.partition(".")[0]) >= 4


def old_style_descriptor(code: CodeType) -> bytes | None:
    """The serialized .proto file in a module of the old style. Newer ones load by themselves."""
    if "FileDescriptor" not in code.co_names:
        return None
    for constant in code.co_consts:
        value = constant.encode("latin-1") if isinstance(constant, str) else constant
        # Field 1 of a FileDescriptorProto, the file's name, comes first.
        if isinstance(value, bytes) and value.startswith(b"\n") and b".proto\x12" in value:
            return value
    return None


def build(module: ModuleType, serialized: bytes) -> None:
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.internal import builder

    for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
        import_module(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")
    names = vars(module)
    descriptor = names["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(serialized)
    builder.BuildMessageAndEnumDescriptors(descriptor, names)
    builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, names)

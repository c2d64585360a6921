"""The messages of yarn.proto, by name. Descriptors, unlike generated code, suit any protobuf."""

from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

Message = Any

_compiled = files("rota.hadoop").joinpath("yarn.binpb").read_bytes()
_classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(_compiled).file)

pb = SimpleNamespace(**{name.rpartition(".")[2]: kind for name, kind in _classes.items()})

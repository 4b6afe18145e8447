"""Protobuf message classes from a descriptor in protobuf's own text format, so that no generated code is needed.

The library is imported on first use, because most files that tfscope reads do not need it.
"""

from __future__ import annotations

from functools import cache
from typing import Any

# An obsolete wire type, which only damage puts in these files.
_GROUP = 3


class DamagedMessageError(Exception):
    """The bytes are not the message that they should be."""


@cache
def messages(descriptor: str) -> dict[str, Any]:
    """Return the descriptor's message classes by name."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    file = text_format.Parse(descriptor, descriptor_pb2.FileDescriptorProto(name="own.proto", syntax="proto3"))
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


class Parser:
    """Parses the messages of a user's file, which may be damaged.

    Declare texts as bytes and read them with `text_of`, so that one bad character does not lose a whole message.
    Declare nested messages as bytes too, and parse each when it is needed, so that damage costs only what comes after.
    """

    def __init__(self, descriptor: str) -> None:
        from google.protobuf.message import DecodeError
        from google.protobuf.unknown_fields import UnknownFieldSet

        self._classes = messages(descriptor)
        self._numbers = {name: set(each.DESCRIPTOR.fields_by_number) for name, each in self._classes.items()}
        self._decode_error = DecodeError
        self._unknown_fields: Any = UnknownFieldSet

    def parse(self, name: str, data: bytes) -> Any:
        try:
            message = self._classes[name].FromString(data)
        except self._decode_error:
            raise DamagedMessageError from None
        # The library does not refuse a field of the wrong type, but files it among the unknown ones.
        for field in self._unknown_fields(message):
            if field.field_number in self._numbers[name] or field.wire_type == _GROUP:
                raise DamagedMessageError
        return message


def text_of(field: bytes) -> str:
    return field.decode(errors="replace")

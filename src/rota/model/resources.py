"""Amounts of CPU, memory and GPU, always in whole base units."""

from collections.abc import Iterator

from msgspec import Struct

MILLI = 1000
MIB = 1024**2
GIB = 1024**3


class Resources(Struct, frozen=True, gc=False):
    millicores: int = 0
    mem_bytes: int = 0
    milligpus: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.millicores + other.millicores,
            self.mem_bytes + other.mem_bytes,
            self.milligpus + other.milligpus,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(
            self.millicores - other.millicores,
            self.mem_bytes - other.mem_bytes,
            self.milligpus - other.milligpus,
        )

    def __mul__(self, count: int) -> "Resources":
        return Resources(self.millicores * count, self.mem_bytes * count, self.milligpus * count)

    def __iter__(self) -> Iterator[int]:
        return iter((self.millicores, self.mem_bytes, self.milligpus))

    def __bool__(self) -> bool:
        return bool(self.millicores or self.mem_bytes or self.milligpus)

    def fits_in(self, room: "Resources") -> bool:
        """A resource that is not asked for never stands in the way, even when it is overdrawn."""
        return (
            (self.millicores <= room.millicores or not self.millicores)
            and (self.milligpus <= room.milligpus or not self.milligpus)
            and (self.mem_bytes <= room.mem_bytes or not self.mem_bytes)
        )

    # These are written out, as `min` and `max` would take several times as long.

    def copies_in(self, room: "Resources") -> int:
        """How many times the amount fits. It is negative if the room is overdrawn."""
        copies = room.millicores // self.millicores if self.millicores else NO_LIMIT
        if self.mem_bytes and room.mem_bytes < copies * self.mem_bytes:
            copies = room.mem_bytes // self.mem_bytes
        if self.milligpus and room.milligpus < copies * self.milligpus:
            copies = room.milligpus // self.milligpus
        return copies

    def at_most(self, other: "Resources") -> "Resources":
        return Resources(
            self.millicores if self.millicores < other.millicores else other.millicores,
            self.mem_bytes if self.mem_bytes < other.mem_bytes else other.mem_bytes,
            self.milligpus if self.milligpus < other.milligpus else other.milligpus,
        )

    def at_least(self, other: "Resources") -> "Resources":
        return Resources(
            self.millicores if self.millicores > other.millicores else other.millicores,
            self.mem_bytes if self.mem_bytes > other.mem_bytes else other.mem_bytes,
            self.milligpus if self.milligpus > other.milligpus else other.milligpus,
        )

    def only(self, other: "Resources") -> "Resources":
        """The resources of which `other` has some."""
        return Resources(
            other.millicores and self.millicores,
            other.mem_bytes and self.mem_bytes,
            other.milligpus and self.milligpus,
        )

    def beyond(self, room: "Resources") -> "Resources":
        """The part that does not fit."""
        return (self - room).at_least(NOTHING).only(self)


NOTHING = Resources()
A_LITTLE = Resources(1, 1, 1)
ONE_CORE = Resources(millicores=MILLI)
# Above any real amount, so a limit needs no special case for "none".
NO_LIMIT = 2**62
UNLIMITED = Resources(NO_LIMIT, NO_LIMIT, NO_LIMIT)


def to_milli(amount: float) -> int:
    return round(amount * MILLI)

"""A window: a time for which a node is booked, for maintenance or for a team."""

from math import inf

from msgspec import Struct

from rota.model import phrases

MAX_WINDOWS = 100  # of one node


class Window(Struct, frozen=True):
    """With a `team`, it admits the jobs below `queue` or those of `users`, and otherwise none.

    With `requeue`, what else still runs there at the start is moved off.
    """

    start: float
    until: float | None = None
    reason: str = ""
    requeue: bool = False
    team: str | None = None
    queue: str | None = None
    users: tuple[str, ...] = ()

    @property
    def end(self) -> float:
        return inf if self.until is None else self.until

    def admits(self, user: str, queue: str) -> bool:
        return user in self.users or f"{queue}.".startswith(f"{self.queue}.")

    def in_words(self, now: float) -> str:
        """Such as "booked for maintenance in 2h, for 30m (new driver)"."""
        text = f"booked for {self.team or 'maintenance'}"
        length = phrases.duration(self.end - max(now, self.start)) if self.until else ""
        if now < self.start:
            text += f" in {phrases.duration(self.start - now)}" + f", for {length}" * bool(length)
        elif length:
            text += f" for another {length}"
        return f"{text} ({self.reason})" if self.reason else text

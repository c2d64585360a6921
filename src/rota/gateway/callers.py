"""Who may call a service. The server decides, and is asked again for as long as they call."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from rota.model.services import Answer, Ask, Proof

_AGAIN_EVERY_S = 1
_PAUSE_AFTER_REFUSAL_S = 0.002


@dataclass
class _Leave:
    answer: Answer
    was_used: bool = True
    on_end: set[Callable[[], None]] = field(default_factory=set)


class Callers:
    def __init__(self, tell: Callable[[object], None]) -> None:
        self._tell = tell
        self._allowed: dict[Proof, _Leave] = {}
        self._asked: deque[asyncio.Future[Answer]] = deque()  # the server answers in order
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def judge(self, proof: Proof, host: str) -> Answer:
        """Each host asks one question at a time, so its wrong tokens hold up no other host."""
        if proof not in self._allowed:
            async with self._lines.setdefault(host, asyncio.Lock()):
                known = self._allowed.get(proof)
                if (answer := known.answer if known else await self._ask(proof)).error:
                    await asyncio.sleep(_PAUSE_AFTER_REFUSAL_S)
                    return answer
                self._allowed.setdefault(proof, _Leave(answer))
        self._allowed[proof].was_used = True
        return self._allowed[proof].answer

    @contextmanager
    def while_allowed(self, proof: Proof, on_end: Callable[[], None]) -> Iterator[None]:
        """For a caller who was just allowed. `on_end` is called if they lose that in the block."""
        leave = self._allowed[proof]
        leave.on_end.add(on_end)
        try:
            yield
        finally:
            leave.on_end.discard(on_end)

    def hear(self, answer: Answer) -> None:
        if not (asked := self._asked.popleft()).cancelled():
            asked.set_result(answer)

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_AGAIN_EVERY_S)
            for proof, leave in [*self._allowed.items()]:
                is_in_use, leave.was_used = leave.was_used or leave.on_end, False
                if not is_in_use or (await self._ask(proof)).error:
                    for end in [*self._allowed.pop(proof).on_end]:
                        end()

    def _ask(self, proof: Proof) -> asyncio.Future[Answer]:
        self._tell(Ask(proof))
        self._asked.append(asyncio.Future())
        return self._asked[-1]

"""Who may call a service. The server decides, and is asked again for as long as they call."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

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
        self._asked: dict[Proof, asyncio.Future[Answer]] = {}
        self._questions, self._answers = asyncio.Queue[Proof](), asyncio.Queue[Answer]()

    async def judge(self, proof: Proof) -> Answer:
        if proof not in self._allowed:
            if (answer := await self._ask(proof)).error:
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
        self._answers.put_nowait(answer)

    async def ask_in_turn(self) -> None:
        """Asks one question at a time, so that a flood of wrong tokens costs the server little."""
        while True:
            self._tell(Ask(proof := await self._questions.get()))
            answer = await self._answers.get()
            self._asked.pop(proof).set_result(answer)
            if answer.error:
                await asyncio.sleep(_PAUSE_AFTER_REFUSAL_S)

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_AGAIN_EVERY_S)
            for proof, leave in [*self._allowed.items()]:
                is_in_use, leave.was_used = leave.was_used or leave.on_end, False
                if not is_in_use or (await self._ask(proof)).error:
                    for end in [*self._allowed.pop(proof).on_end]:
                        end()

    async def _ask(self, proof: Proof) -> Answer:
        if proof not in self._asked:
            self._asked[proof] = asyncio.Future()
            self._questions.put_nowait(proof)
        return await asyncio.shield(self._asked[proof])

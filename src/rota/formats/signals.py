"""Signals as people name them: `USR1`, `SIGUSR1` or `10`."""

from signal import Signals

from rota.model.errors import InputError, choices
from rota.model.on_the_node import Signalling

_MOST = 64


def signal_number(text: str) -> int:
    name = f"SIG{text.strip().upper().removeprefix('SIG')}"
    if name in Signals.__members__:
        return Signals[name].value
    if text.strip() not in map(str, range(1, _MOST + 1)):
        raise InputError(f"{text[:40]!r} is no signal; write it like USR1, or as a number")
    return int(text)


def signalling(signal: str, to: str) -> Signalling:
    match to.strip().lower():
        case "command" | "steps" | "all" as whom:
            return Signalling(signal_number(signal), whom)
    raise InputError(
        f"a signal cannot go to {to[:40]!r}; {choices(to, ['command', 'steps', 'all'])}"
    )

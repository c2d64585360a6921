"""Signals as people name them: `USR1`, `SIGUSR1` or `10`. The numbers are always Linux's."""

from rota.model.errors import InputError, choices
from rota.model.on_the_node import Signalling

_MOST = 64
_IN_ORDER = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2"),
    *("PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG"),
    *("XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
)
_NUMBERS = {name: number for number, name in enumerate(_IN_ORDER, 1)}
_NUMBERS |= {"IOT": 6, "CLD": 17, "POLL": 29, "RTMIN": 34, "RTMAX": _MOST}


def signal_number(text: str) -> int:
    if number := _NUMBERS.get(text.strip().upper().removeprefix("SIG")):
        return number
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

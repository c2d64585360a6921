"""For `rota run --pty`."""

from collections.abc import Sequence

from msgspec.structs import replace

from rota.client.client import Client, job_path
from rota.client.submission import JobOptions
from rota.model.spec import JobSpec, TerminalSize, Typed


class TerminalClient(Client):
    """Its jobs run on a pseudo-terminal."""

    def __init__(self, size: TerminalSize) -> None:
        super().__init__()
        self._size = size

    def type_in(self, id: str, typed: Typed) -> None:
        self._transport.call_once("POST", f"{job_path(id)}/input", type(None), typed)

    def _prepare(
        self, command: Sequence[str] | None, options: JobOptions
    ) -> tuple[JobSpec, bytes | None]:
        spec, archive = super()._prepare(command, options)
        return replace(spec, terminal=self._size), archive

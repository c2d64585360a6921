"""Jobs that take their input from the client, as for `rota run --pty` and `--stdin`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rota.client.client import Client
from rota.client.conversation import KeptConversation, new_key
from rota.client.step import Step
from rota.client.surroundings import Surroundings
from rota.model.channels import Input
from rota.model.errors import AccessError, RotaError
from rota.model.on_the_node import TerminalSize
from rota.model.spec import JobSpec

if TYPE_CHECKING:
    from rota.client.keywords import JobOptions

_AGAIN_S = 0.2


def attach(client: Client, id: str) -> Step | None:
    """The input of the job's own command, once that runs. None if the job ends first."""
    while not client.wait(id, until="started").state.ended:
        try:
            return Step(KeptConversation(client._transport, id, Input(key=new_key())))
        except AccessError:
            raise
        except RotaError:  # it has ended since, or its launch has failed and is made again
            time.sleep(_AGAIN_S)
    return None


class AttachedClient(Client):
    """A client that gives its jobs their input: on a terminal of that size, or through a pipe."""

    def __init__(self, terminal: TerminalSize | None) -> None:
        super().__init__()
        self.terminal = terminal

    def _read(
        self, command: Sequence[str] | None, options: "JobOptions", here: Surroundings | None = None
    ) -> tuple[JobSpec, bytes | None]:
        spec, archive = super()._read(command, options, here)
        return spec.changed(terminal=self.terminal, stdin=self.terminal is None), archive

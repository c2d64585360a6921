"""Bringing back what a job has written in its snapshot on a node."""

import tarfile
import tempfile
from pathlib import Path
from typing import IO, cast

from rota.client.channel import Channel
from rota.host.results import deliver, files_in
from rota.model import views
from rota.model.errors import RotaError


def fetch_from(channel: Channel, job: views.Job, folder: Path) -> list[Path]:
    """A file here that differs, and is newer than the job, is kept. The job's goes beside it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rota-", dir=folder) as draft:
            with tarfile.open(fileobj=cast("IO[bytes]", _Whole(channel)), mode="r|") as archive:
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # from 3.11.4
                archive.extractall(draft)
            names = sorted(files_in(Path(draft)))
            got = [
                deliver(Path(draft, name), folder / name, job.id, job.submitted_at)[0]
                for name in names
            ]
        channel.sendall(b"+")
        while channel.recv(tarfile.RECORDSIZE):  # until the node has noted that
            pass
    except (OSError, tarfile.TarError) as error:
        raise RotaError(
            f"the results could not be fetched, and stay on the node: {error}"
        ) from None
    return got


class _Whole:
    """`tarfile` takes an early end between two files for the end of the archive."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def read(self, most_bytes: int) -> bytes:
        if not (data := self._channel.recv(most_bytes)):
            raise ConnectionResetError("the node could not read them; see its agent's log")
        return data

"""A program that writes a frozen copy's results to its output as a tar archive, as the job's user.

It marks them as fetched once a byte comes on its input.
"""

import signal
import sys
import tarfile
from pathlib import Path

from rota.agent.accounts import account_for
from rota.agent.frozen_copy import FrozenCopy


def main(user: str, folder: str) -> None:
    if account := account_for(user, "the node", allow_root=True):
        account.assume()
    copy = FrozenCopy(Path(folder))
    results = copy.results() if copy.folder.exists() else {}
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for name in results:
            archive.add(copy.folder / name, name, recursive=False)
    sys.stdout.buffer.flush()
    if sys.stdin.buffer.read(1) and results:
        copy.note_fetched(results)


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a client that has gone is no error of ours
    main(*sys.argv[1:])

"""What a client does for a snapshot's sake, outside a job and inside one."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rota.model.errors import InputError
from rota.model.spec import JobSpec
from rota.model.task_variables import KEEPER
from rota.model.text import from_portable

_PATIENCE_S = 60
_PATHS = re.compile(r"(?<![\w.$/}-])(?:/|\.\.)[^\s:;,'\"`)|&<>]*")


def settle_files() -> None:
    """In a snapshot job, brings its copy into step, as it starts another job or hears of one."""
    if name := os.environ.get(KEEPER):
        with socket.socket(socket.AF_UNIX) as keeper, suppress(OSError):  # it is on another node
            keeper.settimeout(_PATIENCE_S)
            keeper.connect(f"\0{name}")
            keeper.recv(1)


def check_nothing_is_left_live(spec: JobSpec, folder: Path) -> None:
    """Refuses a job that uses code of its repository from outside the folder that is frozen."""
    from rota.formats.snapshot import is_source, tracked

    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    if top == folder:
        return
    code = {each for each in tracked(top) if is_source(each.name) and folder not in each.parents}
    holders = {each.parent for each in code} | {each.parent.parent for each in code}
    for text, is_a_search_path in _texts(spec):
        for word in _PATHS.findall(text):
            path = Path(os.path.normpath(folder / from_portable(word)))
            if path in code or (is_a_search_path and path in holders and path.is_relative_to(top)):
                raise InputError(
                    f"the job uses {str(path)[:300]!r}, which is outside this folder and so would "
                    f"not be frozen; submit it from {top}"
                )


def _texts(spec: JobSpec) -> Iterator[tuple[str, bool]]:
    """The job's texts that may name code, each with whether it is a search path for code."""
    from rota.formats.editable_installs import install_records, text_of

    for role in spec.roles:
        env = spec.env | role.env
        yield " ".join([*role.command, role.script or ""]), False
        yield f"{env.get('PATH', '')}:{env.get('PYTHONPATH', '')}", True
        for file in install_records(spec.cwd, "".join(role.command[:1]), env):
            yield text_of(file), True

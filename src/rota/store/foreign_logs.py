"""Setting aside logs that belong to another database than the one in use.

A log is named by its job's id, and a new or restored database gives those ids out again. A job must
never be shown the output of the one that had its id before, which may be another user's.
"""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp


def set_aside(logs: Path, database_id: str, is_ahead: Callable[[int], bool]) -> Path | None:
    """Returns the folder that they were moved to, if there were any.

    `is_ahead` says whether a job's log has more than the database knows of, as after a restore.
    """
    # A folder that two servers share through a link must carry its own mark.
    mark = logs / "database-id" if logs.is_symlink() else logs.with_name("logs-database-id")
    marked = mark.read_text() if mark.exists() else None
    is_anothers = marked not in (None, database_id)
    foreign = [
        path
        for path in logs.iterdir()
        if path.stem.isdecimal() and (is_anothers or is_ahead(int(path.stem)))
    ]
    folder = None
    if foreign:
        folder = Path(mkdtemp(prefix=time.strftime("logs-set-aside-%Y%m%d-"), dir=logs.parent))
        for path in foreign:
            shutil.move(path, folder / path.name)
    if marked != database_id:
        (draft := mark.with_suffix(".new")).write_text(database_id)
        draft.replace(mark)
    return folder

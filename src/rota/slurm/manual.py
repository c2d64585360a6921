"""The table of options in docs/slurm.md. Run with that page's path, this brings it up to date."""

import re
import sys
from pathlib import Path

from rota.slurm import options
from rota.slurm.command_line import Option, written

_COMMANDS = {"sbatch": options.SBATCH, "salloc": options.SALLOC, "srun": options.SRUN}
_HEADER = "| Option | Only in | In rota |\n|---|---|---|\n"
_LEADS = {"honoured": "", "ignored": "**Ignored**, as ", "refused": "**Refused**: "}


def table() -> str:
    """Options that share their commands and their fate share a row."""
    rows: dict[tuple[str, str, str], list[Option]] = {}
    for option in dict.fromkeys(each for known in _COMMANDS.values() for each in known):
        commands = [name for name, known in _COMMANDS.items() if option in known]
        only = ", ".join(commands) if len(commands) < len(_COMMANDS) else ""
        rows.setdefault((option.fate, only, option.note), []).append(option)
    lines = (
        f"| {', '.join(f'`{written(each)}`' for each in alike)} | {only} | "
        + (_LEADS[fate] + note).replace("|", "\\|")
        + " |\n"
        for (fate, only, note), alike in sorted(rows.items(), key=lambda row: row[0][0])
    )
    return _HEADER + "".join(lines)


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(re.sub(re.escape(_HEADER) + r"(\|.*\n)*", lambda _: table(), page.read_text()))

"""`sacct`: Slurm's accounting records, as `--parsable2` or `--parsable` prints them."""

import re

from rota.formats.traces import values
from rota.formats.traces.dates import Dates
from rota.formats.traces.source import Source
from rota.formats.traces.table import TOO_FEW, TOO_MANY, key, split_row
from rota.formats.traces.tally import NoJobError, RowError, Tally
from rota.model.errors import InputError
from rota.model.resources import MIB
from rota.model.trace import Part, Trace, TraceJob
from rota.model.values import MAX_GANG, MAX_GPUS

_XDMOD_LAYOUT = (
    "jobid|jobidraw|cluster|partition|qos|account|group|gid|user|uid|submit|eligible|start|end|"
    "elapsed|exitcode|state|nnodes|ncpus|reqcpus|reqmem|reqtres|alloctres|timelimit|nodelist|jobname"
)
_IDS = ("jobid", "jobidraw")
_MOMENTS = ("submit", "eligible", "start", "end")
_ELAPSED = ("elapsedraw", "elapsed")
_TRES = ("alloctres", "reqtres")
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_ONLY_IN_SLURM = {"jobidraw", "alloccpus", *_TRES}
_NEEDED = {
    "JobID": _IDS,
    "Submit": ("submit",),
    "Elapsed": (*_ELAPSED, "end"),
    "AllocTRES": _TRES + _CPUS,
}
# Users write these, and sacct does not escape a | in them.
_FREE_TEXT = ("jobname", "comment", "constraints", "submitline", "workdir")
_NO_TIME = ("unknown", "none", "")
_EXPECTED = (
    "run `sacct --allusers --allocations --parsable2 --starttime DATE "
    "--format JobID,User,Partition,Submit,Start,End,Elapsed,State,NNodes,AllocTRES,Timelimit`"
)
Row = dict[str, str]


def recognises(source: Source) -> bool:
    """Output without --parsable2 counts too, so that its user is told what to run."""
    return _header(source) is not None or any(
        re.match(r"\s*(jobid\s+jobname\s|[0-9][^|,;\t]*(\|[^|]*){25})", line, re.I)
        for line in source.head
    )


def read(source: Source) -> Trace:
    first, header, delimiter = _header(source) or (0, _XDMOD_LAYOUT, "|")
    # The last | of --parsable makes one more column, which has no name.
    names = [key(name) for name in header.split(delimiter)]
    for needed, accepted in _NEEDED.items():
        if not set(accepted) & set(names):
            raise InputError(f"{source.path} has no {needed} column; {_EXPECTED}")
    rows = enumerate(source.lines[first:], first + 1)
    tally = Tally(source, "sacct")
    moments = [at for at, name in enumerate(names) if name in _MOMENTS]
    cells = (_cells(line, delimiter) for line in source.lines[first:])
    dates = Dates(source, (row[at] for row in cells if len(row) == len(names) for at in moments))
    tally.take(
        (row for row in rows if row[1].strip(f" \t{delimiter}") and row[1] != header),
        lambda line: _job(_named(_cells(line, delimiter), names), dates),
    )
    if not set(_TRES) & set(names):
        tally.notes.append("there is no AllocTRES column, so no job has GPUs")
    return tally.trace(_EXPECTED)


def _header(source: Source) -> tuple[int, str, str] | None:
    """Its position, its text and its delimiter, which --delimiter or a spreadsheet may change."""
    for at, line in enumerate(source.head):
        # A job may be named "submit", but its row has digits.
        for delimiter in "" if re.search("[0-9]", line) else "|\t;,":
            telling = {*_IDS, "submit"} if delimiter == "|" else _ONLY_IN_SLURM
            if delimiter in line and telling & set(map(key, line.split(delimiter))):
                return at, line, delimiter
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "|" and not re.match(r'\s*"[0-9]', line):  # sacct itself quotes nothing
        return list(map(str.strip, line.split("|")))
    return split_row([line], 0, delimiter)[0]


def _named(cells: list[str], names: list[str]) -> Row:
    extra = len(cells) - len(names)
    if extra < 0:
        raise RowError(TOO_FEW)
    if not extra:
        return dict(zip(names, cells, strict=True))
    # Blame each free-text field in turn, and keep the one reading that leaves the times in place.
    readings: list[Row] = []
    for at in (at for at, name in enumerate(names) if name in _FREE_TEXT):
        pairs = zip(names, cells[:at] + cells[at + extra :], strict=True)
        row = {name: cell for name, cell in pairs if name not in _FREE_TEXT}
        if row not in readings and all(_is_moment(row.get(name, "")) for name in _MOMENTS):
            readings.append(row)
    if len(readings) != 1:
        raise RowError(TOO_MANY)
    return readings[0]


def _is_moment(text: str) -> bool:
    return text.lower() in _NO_TIME or bool(re.match("[0-9]{4}-[0-9]{2}-|[0-9]{9}", text))


def _first(row: Row, names: tuple[str, ...]) -> str:
    return next(filter(None, map(row.get, names)), "")


def _job(row: Row, dates: Dates) -> TraceJob:
    if "." in _first(row, _IDS):
        raise NoJobError("the row is a step of a job")
    run_s = _run_s(row, dates)
    if not (_is_moment(row["submit"]) or dates.read(row["submit"])):
        raise RowError("the submit time is not a date or a Unix time")
    return TraceJob(
        values.moment_s(row["submit"], "submit time", dates=dates),
        _parts(row, run_s),
        values.label(_first(row, ("user", "uid"))) or values.DEFAULT_USER,
        values.label(row.get("partition", "")) or None,
        values.limit_s(_clock(_first(row, ("timelimit", "timelimitraw"))), unit_s=60),
    )


def _run_s(row: Row, dates: Dates) -> float:
    state = row.get("state", "").upper()
    elapsed = _clock(_first(row, _ELAPSED))
    # Slurm gives a job that is cancelled while it waits a start, equal to its end.
    was_withdrawn = state.startswith("CANCELLED") and elapsed in ("0", "00:00:00")
    has_no_node = row.get("nodelist", "").lower() == "none assigned"
    if _is_unset(row, "start") or state == "PENDING" or was_withdrawn or has_no_node:
        raise RowError("the job never started")
    if _is_unset(row, "end") or state in ("RUNNING", "SUSPENDED"):
        raise RowError("the job has not ended")
    # Elapsed comes first: Start and End are local times, which jump when the clocks change.
    if elapsed or "end" not in row:
        return values.span_s(elapsed, "run time")
    return values.run_between(
        values.moment_s(row.get("start", ""), "start time", dates=dates),
        values.moment_s(row["end"], "end time", dates=dates),
    )


def _is_unset(row: Row, name: str) -> bool:
    return name in row and row[name].lower() in _NO_TIME


def _clock(text: str) -> str:
    """To Slurm, 05:30 is minutes and seconds."""
    return f"00:{text}" if re.fullmatch("[0-9]+:[0-9]+", text) else text


def _parts(row: Row, run_s: float) -> tuple[Part, ...]:
    """One task a node. GPUs stay whole, so some tasks may have one more than the others."""
    entries = (entry.partition("=") for entry in _first(row, _TRES).lower().split(","))
    tres = {name.strip(): amount.strip() for name, _, amount in entries}
    written = _first(row, ("nnodes", "allocnodes")) or tres.get("node", "1")
    nodes = values.whole(_unabridged(written), "node count", MAX_GANG, least=1)
    cpus = values.number(_unabridged(tres.get("cpu") or _first(row, _CPUS)), "CPU count")
    mem_bytes = _mem_bytes(tres.get("mem") or row.get("reqmem", ""), nodes, cpus)
    each, spare = divmod(_gpus(tres, nodes), nodes)
    return tuple(
        Part(values.size(cpus / nodes, mem_bytes / nodes, gpus), (run_s,) * tasks)
        for gpus, tasks in ((each + 1, spare), (each, nodes - spare))
        if tasks
    )


def _unabridged(text: str) -> str:
    """sacct prints 2048 as 2K."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)[kK]", text)
    return str(round(float(match[1]) * 1024)) if match else text


def _mem_bytes(text: str, nodes: int, cpus: float) -> float:
    """The job's total. An older ReqMem ends in n for each node, or c for each CPU."""
    match = re.fullmatch(r"(.*[0-9kmgtp])([nc?])", text.lower())
    amount, per = match.groups() if match else (text, "")
    return values.memory_bytes(amount, MIB) * {"n": nodes, "c": cpus}.get(per, 1)


def _gpus(tres: dict[str, str], nodes: int) -> int:
    """`gres/gpu` is the total, and repeats what `gres/gpu:TYPE` says."""
    typed = [amount for name, amount in tres.items() if name.startswith("gres/gpu:")]
    amounts = [tres["gres/gpu"]] if "gres/gpu" in tres else typed
    return sum(values.whole(_unabridged(each), "GPU count", MAX_GPUS * nodes) for each in amounts)

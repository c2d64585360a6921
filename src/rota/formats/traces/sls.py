"""`sls`: the JSON input of YARN's Scheduler Load Simulator."""

import json
import re
from collections.abc import Iterator

from rota.formats.traces import values
from rota.formats.traces.source import MAX_RECORDS, Source
from rota.formats.traces.tally import MAX_JOBS, RowError, Tally
from rota.model.errors import InputError
from rota.model.resources import MIB, Resources
from rota.model.trace import Part, Trace, TraceJob
from rota.model.values import MAX_ROLES, MAX_TASKS

_MS = 0.001
# What SLS itself gives a container that names no size.
_DEFAULT_VCORES = "1"
_DEFAULT_MEMORY_MB = "1024"
# Each syntax error costs a pass over the text before it.
_MAX_BROKEN = 100
_EXPECTED = "give JSON objects that have job.start.ms and job.tasks"
# Numbers stay text, to be checked like those of any other format.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
# Passing over brackets and commas makes an array read like a sequence.
_NEXT_VALUE = re.compile(r"[^\s,\[\]]")
Entry = dict[str, object]


def recognises(source: Source) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*[\[\]{])", source.text))


def read(source: Source) -> Trace:
    source.at_most(sum(map(source.text.count, "{[")), MAX_RECORDS, "JSON objects")
    tally = Tally(source, "sls")
    for line, value in _values(source, tally):
        try:
            entry = _entry(value, "entry")
            if "num.nodes" in entry and "job.tasks" not in entry:
                continue
            copies = values.whole(_text(entry, "job.count") or "1", "job count", MAX_JOBS, least=1)
            tally.add(_job(entry), copies)
        except RowError as error:
            tally.skip(str(error), line)
    return tally.trace(_EXPECTED)


def _values(source: Source, tally: Tally) -> Iterator[tuple[int, object]]:
    text, line, start, end, broken = source.text, 1, 0, 0, 0
    while match := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            is_deep = isinstance(error, RecursionError)
            tally.skip("the JSON is nested too deeply" if is_deep else "the JSON is broken", line)
            end = _next_sibling(text, start)
            if end < 0:
                tally.notes.append(f"nothing from line {line} on could be read")
                return
        else:
            yield line, value
            if isinstance(value, dict):
                continue
        broken += 1
        if broken > _MAX_BROKEN:
            raise InputError(
                f"{source.path} has more than {_MAX_BROKEN} broken JSON objects by line {line}; "
                f"{_EXPECTED}, or give another --format"
            )


def _next_sibling(text: str, start: int) -> int:
    """The next job is the next object that begins a line, indented as this one is."""
    before = text[text.rfind("\n", 0, start) + 1 : start]
    return text.find(f"\n{before[: len(before) - len(before.lstrip())]}{{", start)


def _entry(value: object, what: str) -> Entry:
    if not isinstance(value, dict):
        raise RowError(f"the {what} is not a JSON object")
    return {name.strip().lower(): each for name, each in value.items()}


def _text(entry: Entry, name: str) -> str:
    value = entry.get(name)
    if not isinstance(value, str | None):
        raise RowError(f"{name} is neither a number nor text")
    return (value or "").strip()


def _job(entry: Entry) -> TraceJob:
    tasks = entry.get("job.tasks")
    runs_s: dict[Resources, list[float]] = {}
    total = 0
    for value in tasks if isinstance(tasks, list) else []:
        task = _entry(value, "task")
        copies = values.whole(_text(task, "count") or "1", "task count", MAX_TASKS - total)
        total += copies
        if copies:
            runs_s.setdefault(_size(task), []).extend([_run_s(task)] * copies)
    if not total:
        raise RowError("the job has no tasks")
    values.in_range(len(runs_s), "number of task sizes", MAX_ROLES)
    return TraceJob(
        values.moment_s(_text(entry, "job.start.ms"), "submit time", _MS),
        tuple(Part(size, tuple(runs)) for size, runs in runs_s.items()),
        values.label(_text(entry, "job.user")) or values.DEFAULT_USER,
        values.label(_text(entry, "job.queue.name")) or None,
        gang=False,
    )


def _size(task: Entry) -> Resources:
    return values.size(
        values.number(_text(task, "container.vcores") or _DEFAULT_VCORES, "CPU count"),
        values.memory_bytes(_text(task, "container.memory-mb") or _DEFAULT_MEMORY_MB, MIB),
        values.number(_text(task, "container.yarn.io/gpu") or "0", "GPU count"),
    )


def _run_s(task: Entry) -> float:
    if duration := _text(task, "container.duration.ms"):
        return values.span_s(duration, "run time", _MS)
    # Subtracting first keeps the milliseconds of Unix times exact.
    start_ms = values.number(_text(task, "container.start.ms"), "start time")
    end_ms = values.number(_text(task, "container.end.ms"), "end time")
    return values.run_between(0, (end_ms - start_ms) * _MS)

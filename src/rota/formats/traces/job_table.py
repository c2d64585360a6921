"""`csv`: one job a row, as in the traces derived from Philly."""

import re
from collections.abc import Mapping
from operator import itemgetter

from rota.formats import fields, units
from rota.formats.traces import values
from rota.formats.traces.dates import Dates, other_reading
from rota.formats.traces.source import Source
from rota.formats.traces.table import Table, find_table, key, one_of
from rota.formats.traces.tally import RowError, Tally
from rota.model.errors import choices
from rota.model.phrases import listing
from rota.model.trace import Part, Trace, TraceJob

# The first header that a file has is used. Beside `vc`, a `queue` column is a time spent waiting.
_HEADERS = {
    "submit": "submit submit_time submitted submitted_time submitted_at submission_time "
    "arrival arrival_time",
    "duration": "duration run_time elapsed real_duration execution_time",
    "gpus": "gpus gpu num_gpus num_gpu gpu_num ngpus ngpu gpu_count",
    "cpus": "cpus cpu num_cpus num_cpu cpu_num ncpus ncpu cpu_count cores",
    "mem": "mem memory ram",
    "user": "user user_name user_id owner",
    "queue": "vc virtual_cluster queue queue_name partition",
    "limit": "limit time_limit requested_time",
}
# A header may end in its unit. Counts have none: `gpu_hours` is not a number of GPUs.
_TIME_UNITS = "ms|s|secs?|seconds|mins?|minutes|h|hours|days"
_UNITS = {**dict.fromkeys(["submit", "duration", "limit"], _TIME_UNITS), "mem": "[kmgt]i?b|bytes"}
_EXPECTED = (
    "give times as numbers (see --time-unit) or dates, and memory with a unit, "
    "like 16G or under the header mem_gb; choose other columns with --column FIELD=HEADER"
)


def read(source: Source, columns: Mapping[str, str], time_unit_s: float | None) -> Trace:
    is_known = one_of([*" ".join(_HEADERS.values()).split(), *columns.values()])
    table = find_table(source, lambda h: any(is_known(_name_and_unit(h, f)[0]) for f in _UNITS))
    reader = _RowReader(table, _locate(table, columns), time_unit_s)
    tally = Tally(source, "csv")
    tally.take(table.rows(), reader.job)
    if reader.assumed_seconds:
        tally.notes.append("times were assumed to be in seconds; if not, give --time-unit")
    trace = tally.trace(_EXPECTED)
    if reader.submit_lacks_unit and (other := other_reading([job.at for job in trace.jobs])):
        raise table.error(
            f"submit times such as {trace.jobs[0].at:.10g} may be {other}, "
            "or seconds (then give --time-unit s)"
        )
    return trace


def _locate(table: Table, columns: Mapping[str, str]) -> dict[str, int]:
    """The position of each field that the file has."""
    found: dict[str, int] = {}
    for written, header in columns.items():
        field = fields.Field(written, "--column").parse(fields.word(*_HEADERS))
        if (at := table.index(header)) is None:
            hint = choices(header, map(values.label, table.headers))
            raise table.error(f"--column {field}: no header is {units.shown(header)}; {hint}")
        found[field] = at
    unclaimed = [each for at, each in enumerate(table.headers) if at not in found.values()]
    for field, aliases in _HEADERS.items():
        by_name = {key(_name_and_unit(each, field)[0]): each for each in reversed(unclaimed)}
        usual = [by_name[name] for name in map(key, aliases.split()) if name in by_name]
        if field not in found and usual and (at := table.index(usual[0])) is not None:
            found[field] = at
    needed = ("submit", "duration", "cpus" if "cpus" in found else "gpus")
    if missing := [field for field in needed if field not in found]:
        seen = listing([units.shown(header) for header in table.headers], most=12)
        raise table.error(
            f"found no column for {listing(missing)} among {seen or 'these headers'}; "
            f"name it with --column {missing[0]}=HEADER, or give another --format"
        )
    return found


def _name_and_unit(header: str, field: str) -> tuple[str, str]:
    """Splits headers like `mem_gb` and `Duration (min)`."""
    match = field in _UNITS and re.search(rf"[\W_]({_UNITS[field]})\W*$", header.lower())
    return (header[: match.start()], match[1]) if match else (header, "")


def _unit_bytes(header: str) -> int | None:
    unit = _name_and_unit(header, "mem")[1].replace("bytes", "b")
    return units.size_bytes(f"1{unit}") if unit else None


def _unit_s(header: str) -> float | None:
    unit = _name_and_unit(header, "duration")[1]
    return 0.001 if unit == "ms" else units.seconds(f"1{unit}") if unit else None


class _RowReader:
    def __init__(self, table: Table, found: dict[str, int], time_unit_s: float | None) -> None:
        self.assumed_seconds = False
        self._table = table
        # A field that the file lacks reads the empty cell that is put after each row.
        self._pick = itemgetter(*(found.get(field, -1) for field in _HEADERS))
        submit, duration, _, _, mem, _, _, limit = self._pick([*table.headers, ""])
        self._units_s = [_unit_s(header) or time_unit_s for header in (submit, duration, limit)]
        self._unit_bytes = _unit_bytes(mem)
        self._has_dates: bool | None = None
        at = found["submit"]
        submits = (cells[at] for _, cells in table.rows() if at < len(cells))
        self._dates = Dates(table.source, submits)

    @property
    def submit_lacks_unit(self) -> bool:
        return self._units_s[0] is None and not self._has_dates

    def job(self, cells: list[str]) -> TraceJob:
        self._table.check_width(cells)
        submit, duration, gpus, cpus, mem, user, queue, limit = self._pick([*cells, ""])
        self._table.check_points((submit, duration, gpus, cpus, mem, limit))
        submit_unit_s, run_unit_s, limit_unit_s = self._units_s
        dates = None if self._has_dates is False else self._dates
        at = values.moment_s(submit, "submit time", submit_unit_s or 1, dates)
        run_s = values.span_s(duration, "run time", run_unit_s or 1)
        time_s = values.limit_s(limit, limit_unit_s or 1)
        size = values.size(
            values.number(cpus, "CPU count") if cpus else 0,
            values.memory_bytes(mem, self._unit_bytes),
            values.number(gpus, "GPU count") if gpus else 0,
        )
        self._check_origin(submit)
        self.assumed_seconds = self.assumed_seconds or any(
            unit_s is None and values.bare_number(text) is not None
            for text, unit_s in zip((submit, duration, limit), self._units_s, strict=True)
        )
        return TraceJob(
            at,
            (Part(size, (run_s,)),),
            values.label(user) or values.DEFAULT_USER,
            values.label(queue) or None,
            time_s,
            divisible=True,
        )

    def _check_origin(self, submit: str) -> None:
        """One number among dates would stretch the trace over decades."""
        is_date = values.bare_number(submit) is None
        if self._has_dates is None:
            self._has_dates = is_date
        elif is_date != self._has_dates:
            raise RowError("the submit times mix dates and numbers")

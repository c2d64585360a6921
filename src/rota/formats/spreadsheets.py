"""Tables as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from rota.model import cluster_views
from rota.model.text import safe


def as_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (map(_as_text, row) for row in [headers, *rows])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(lines)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that begins like a formula."""
    if isinstance(cell, str) and re.match(r"[=+@-](?![\d.]+(e[-+]?\d+)?$)", cell, re.I):
        cell = f"'{cell}"
    return safe(cell) if isinstance(cell, str) else cell


def usage_csv(rows: Sequence[cluster_views.Usage]) -> str:
    shown = usage_columns(rows)
    return as_csv(
        ["queue", "user", *(each.key for each in shown)],
        ([row.queue, row.user, *(f"{each.of(row):.6f}" for each in shown)] for row in rows),
    )


class UsageColumn(NamedTuple):
    """A column of hours, with its header in CSV and its title in a table."""

    key: str
    title: str
    of: Callable[[cluster_views.Usage], float]


def usage_columns(rows: Sequence[cluster_views.Usage]) -> list[UsageColumn]:
    """GPUs, CPUs and GiB; then each model of GPU and what preemption destroyed, if there is any."""
    models = sorted({model for each in rows for model in each.gpu_hours_by_model})
    lost = _columns(lost_gpu_hours="LOST GPU-HOURS", lost_cpu_hours="LOST CPU-HOURS")
    return [
        *_columns(gpu_hours="GPU-HOURS", cpu_hours="CPU-HOURS", mem_gib_hours="GIB-HOURS"),
        *(UsageColumn(f"gpu_hours {each}", each, partial(_of_model, each)) for each in models),
        *(each for each in lost if any(map(each.of, rows))),
    ]


def _columns(**titles: str) -> list[UsageColumn]:
    return [UsageColumn(key, title, attrgetter(key)) for key, title in titles.items()]


def _of_model(model: str, row: cluster_views.Usage) -> float:
    return row.gpu_hours_by_model.get(model, 0)

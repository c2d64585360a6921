"""Tables as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from rota.model import views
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


def usage_csv(rows: Sequence[views.Usage]) -> str:
    models = gpu_models(rows)
    header = ["queue", "user", "gpu_hours", "cpu_hours", "mem_gib_hours"]
    return as_csv(
        [*header, *(f"gpu_hours {model}" for model in models)],
        ([each.queue, each.user, *(f"{n:.6f}" for n in hours([each], models))] for each in rows),
    )


def gpu_models(rows: Sequence[views.Usage]) -> list[str]:
    return sorted({model for each in rows for model in each.gpu_hours_by_model})


def hours(rows: Sequence[views.Usage], models: list[str]) -> list[float]:
    """The totals of GPUs, CPUs and GiB, and then of each model."""
    return [
        sum(each.gpu_hours for each in rows),
        sum(each.cpu_hours for each in rows),
        sum(each.mem_gib_hours for each in rows),
        *(sum(each.gpu_hours_by_model.get(model, 0) for each in rows) for model in models),
    ]

"""Rows by queue and user, in the order of the queue tree, with its subtotals."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from rota.model.cluster_views import Usage
from rota.model.waste import UserWaste

Row = TypeVar("Row", bound=Usage | UserWaste)


def with_totals(rows: Sequence[Row]) -> Iterator[tuple[str, str, Sequence[Row]]]:
    """Each line of the table: its queue, its user, and the rows that it adds up."""
    for queue, user, summed in _with_subtotals(rows, "root"):
        yield queue.removeprefix("root."), user, summed
    yield "total", "", rows


def _with_subtotals(rows: Sequence[Row], parent: str) -> Iterator[tuple[str, str, Sequence[Row]]]:
    """The rows, with a subtotal after those of each queue that has several."""
    depth = parent.count(".") + 2

    def child_of(row: Row) -> str:
        return ".".join(row.queue.split(".")[:depth])

    for path, below in groupby(sorted(rows, key=child_of), child_of):
        own = [*below]
        if path == parent:
            yield from ((each.queue, each.user, [each]) for each in own)
        else:
            yield from _with_subtotals(own, path)
            if 1 < len(own) < len(rows):
                yield path, "(all)", own

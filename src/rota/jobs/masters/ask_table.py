"""A master's asks, checked and turned into rows of the scheduler's request table."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rota.jobs.admission.admit import checked_size
from rota.jobs.controller.asks import place_rows
from rota.model.errors import InputError
from rota.model.master import MAX_ASKS, Row, Want
from rota.model.records import JobRecord
from rota.model.resources import MILLI, NOTHING
from rota.model.role_spec import Places, RoleSpec
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state.entities import Application, Node
from rota.scheduler.state.request_table import ANYWHERE, MASTER_PRIORITY, Ask, Request

# The master's own request comes before all of its asks.
OFFSET = MASTER_PRIORITY + 1


def served_by(node: Node, priority: int, rows: Iterable[Row]) -> tuple[Row, ...]:
    """The rows that a grant on the node counts against, the demand last. Empty if none wants it."""
    at = {row.location: row for row in rows if row.priority == priority}
    host, rack, demand = at.get(node.name), at.get(node.rack), at.get(ANYWHERE)
    if demand and rack and host:
        return host, rack, demand
    if demand and rack and rack.relax:
        return rack, demand
    return (demand,) if demand and demand.relax else ()


class AskTable:
    def __init__(self, scheduler: Scheduler, application: Application) -> None:
        self._scheduler = scheduler
        self._application = application
        self._withheld: dict[int, Request] | None = None

    @property
    def _requests(self) -> dict[int, Request]:
        return self._application.requests if self._withheld is None else self._withheld

    def withhold(self, is_withheld: bool) -> None:
        """Keeps the asks from the scheduler, or gives them back. Either way they can be changed."""
        if is_withheld != (self._withheld is not None):
            rows = self.rows()
            self.clear()
            self._withheld = {} if is_withheld else None
            self.file(rows)

    def rows(self) -> tuple[Row, ...]:
        """The rows that the master still wants."""
        rows = []
        for priority, each in self._requests.items():
            if priority >= OFFSET:
                demand = Row(
                    priority - OFFSET, each.size, each.count, ANYWHERE, each.relax, each.label
                )
                rows += [
                    replace(demand, location=where, count=row.count, relax=row.relax)
                    for where, row in each.rows.items()
                ]
                rows += [demand] * bool(each.count)
        return tuple(rows)

    def checked(self, job: JobRecord, wants: Iterable[Want], rows: Iterable[Row]) -> list[Row]:
        """The asks as rows to file. Raises InputError for one that could never be served."""
        found = [row for want in wants for row in self._rows_of(job, want)]
        for row in rows:
            if row.location == ANYWHERE and row.count:
                size = row.size
                want = Want(0, 1, size.millicores / MILLI, size.mem_bytes, size.milligpus / MILLI)
                *_, demand = self._rows_of(job, replace(want, label=row.label), clears=False)
                row = replace(row, size=demand.size, label=demand.label)
            found.append(row)
        after = {(row.priority, row.location): row.count for row in (*self.rows(), *found)}
        if sum(map(bool, after.values())) > MAX_ASKS:
            raise InputError(
                f"a master has at most {MAX_ASKS:,} priorities, hosts and racks in its asks"
            )
        return found

    def file(self, rows: Iterable[Row]) -> None:
        for row in rows:
            ask = Ask(
                row.priority + OFFSET, row.size, row.count, row.location, row.relax, row.label
            )
            if self._withheld is None:
                self._scheduler.ask(self._application, ask)
            else:
                self._withheld.setdefault(ask.priority, Request(ask.priority)).update(ask, None, 0)
            request = self._requests[ask.priority]
            if row.location != ANYWHERE and not row.count:
                del request.rows[row.location]
            if self._withheld is None:
                self._scheduler.forget_if_empty(self._application, request)
            elif not (request.count or request.rows):
                del self._withheld[ask.priority]

    def clear(self) -> None:
        self.file(replace(row, count=0) for row in self.rows())

    def recount(self, served: Iterable[Row], by: int) -> None:
        """Counts a grant against these rows, or with `by` of 1, asks for it again."""
        counts = {(row.priority, row.location): row.count for row in self.rows()}
        self.file(
            replace(row, count=counts.get((row.priority, row.location), 0) + by) for row in served
        )

    def _rows_of(self, job: JobRecord, want: Want, clears: bool = True) -> Iterator[Row]:
        request = self._requests.get(want.priority + OFFSET)
        for location in request.rows if request and clears else ():
            yield Row(want.priority, NOTHING, 0, location)
        if not want.count:
            yield Row(want.priority, request.size if request else NOTHING, 0, ANYWHERE)
            return
        if want.strict and not want.places:
            raise InputError("a strict ask needs hosts or racks; name some, or leave out 'strict'")
        defaults = self._application.queue.config.defaults
        role = RoleSpec(
            "ask",
            ("ask",),
            cpus=want.cpus or defaults.cpus,
            mem_bytes=want.mem_bytes or defaults.mem_bytes,
            gpus=want.gpus,
            label=want.label or defaults.label,
            prefer=Places() if want.strict else want.places,
            require=want.places if want.strict else Places(),
        )
        size = checked_size(self._scheduler, job, role)
        for where, relax in place_rows(role, self._scheduler).items():
            yield Row(want.priority, size, want.count, where, relax)
        yield Row(want.priority, size, want.count, ANYWHERE, not want.strict, role.label or "")

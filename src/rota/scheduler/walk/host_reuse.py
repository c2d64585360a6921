"""Host reuse on heartbeats: where waiting tasks are heading, before any of them is bound.

A heartbeat offers one node, so tasks that took the first offer would scatter. Instead each is given
a planned node, beside its siblings and their plans, and it lets other offers pass. A plan holds
nothing against other jobs, and is made again when it no longer fits.
"""

from collections.abc import Iterable, Mapping

from rota.scheduler.passes.candidates import Candidates
from rota.scheduler.passes.draft import Draft
from rota.scheduler.passes.one_pass import Pass
from rota.scheduler.state.entities import Application, Node
from rota.scheduler.state.request_table import Request


def plan_hosts(
    this_pass: Pass, applications: Iterable[Application], nodes: Mapping[str, Node]
) -> None:
    parts = []
    for application in applications:
        for request in application.requests.values():
            if _is_planned(application, request):
                parts.append(Candidates(this_pass, application, request))
            else:
                request.plan.clear()
    draft = Draft(this_pass)

    def plan(part: Candidates, node: Node) -> None:
        draft.take(part, node)
        part.request.plan.append(node.name)

    for part in parts:
        earlier, part.request.plan = part.request.plan, []
        for node in filter(None, map(nodes.get, earlier)):
            if node.online and node.label == part.request.label and part.accepts(node):
                plan(part, node)
    for part in parts:
        for node, _ in part.search(this_pass.partition(part.request.label).nodes):
            plan(part, node)
    draft.rollback()


def _is_planned(application: Application, request: Request) -> bool:
    """Whether the request's tasks get planned nodes. One that prefers hosts waits for those."""
    return (
        application.host_reuse
        and bool(request.outstanding)
        and not (application.gang or application.reservations)
        and not application.is_master(request.priority)
        and request.millicores_left is None
        and not (request.rows and request.relax)
    )

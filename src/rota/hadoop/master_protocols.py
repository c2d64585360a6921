"""ApplicationMasterProtocol and ContainerManagementProtocol: what a master calls."""

from collections.abc import Iterable
from math import isnan
from typing import Literal
from weakref import WeakKeyDictionary

from rota.hadoop import sizes, tokens
from rota.hadoop.applications import Applications, checked
from rota.hadoop.containers import Launch, worker_program
from rota.hadoop.messages import Message, pb
from rota.hadoop.node_updates import NodeUpdates
from rota.hadoop.rpc import Methods
from rota.host import clock
from rota.host.callers import Caller
from rota.jobs.controller import master_tokens
from rota.jobs.masters.mastered_job import MasteredJob
from rota.jobs.views import master_news
from rota.model import events, views
from rota.model.amounts import to_resources
from rota.model.errors import AccessError, InputError, RotaError
from rota.model.master import MAX_ASKS, Exchange, Finish, Registration, Row, Start
from rota.model.records import Attempt, Cause
from rota.model.role_spec import Places

# Container 1 is the master's own.
_FIRST_CONTAINER = 2
# A YARN priority can have several sizes, told apart by request ids. Each pair is a priority here.
_IDS_PER_PRIORITY = 2**31
_EXIT_STATUS = {
    Cause.PREEMPTED: -102,
    Cause.OUT_OF_MEMORY: -104,
    Cause.STOPPED: -106,
    Cause.TIME_LIMIT: -106,
}
_ABORTED = -100
_ENDINGS: dict[int, Literal["succeeded", "cancelled"]] = {
    1: "succeeded",
    3: "cancelled",
    4: "succeeded",
}


class MasterProtocols:
    def __init__(self, applications: Applications) -> None:
        self._applications = applications
        self._reader, self._writer = applications.reader, applications.writer
        self._node_updates: WeakKeyDictionary[MasteredJob, NodeUpdates] = WeakKeyDictionary()
        self.scheduling: Methods = {
            "registerApplicationMaster": (pb.RegisterRequest, self._register),
            "allocate": (pb.AllocateRequest, self._allocate),
            "finishApplicationMaster": (pb.FinishRequest, self._finish),
        }
        self.launching: Methods = {
            "startContainers": (pb.StartContainersRequest, self._start),
            "stopContainers": (pb.StopContainersRequest, self._stop),
        }

    def secret_of(self, name: str) -> str | None:
        """The secret that begins with `name`, if it is a present master's."""
        try:
            job = self._reader.job(master_tokens.job_named(name) or 0)
        except RotaError:
            return None
        secret = job.master and master_tokens.master_secret(job, job.master.attempt)
        return secret if secret and secret[: master_tokens.NAME_LENGTH] == name else None

    async def _register(self, caller: Caller, request: Message) -> Message:
        where = checked(Registration(request.host, request.port, request.tracking_url))
        await self._writer.request(events.MasterRegisters(caller.name, where))
        job, cluster = self._job(caller), self._reader.cluster
        self._node_updates[job] = NodeUpdates(cluster.scheduler.nodes)
        welcome = master_news.welcome(cluster, job)
        largest = sizes.write(to_resources(welcome.largest))
        return pb.RegisterResponse(largest=largest, queue=welcome.queue)

    async def _allocate(self, caller: Caller, request: Message) -> Message:
        if len(request.asks) > MAX_ASKS:
            raise InputError(f"a call has at most {MAX_ASKS:,} asks")
        exchange = Exchange(
            request.response_id + 1,
            release=_grants(request.release),
            block=self._places(request.blacklist.additions),
            unblock=self._places(request.blacklist.removals),
            progress=0 if isnan(request.progress) else min(1, max(0, request.progress)),
        )
        rows = tuple(row for ask in request.asks for row in self._rows(ask))
        await self._writer.request(events.MasterExchanges(caller.name, checked(exchange), rows))
        job, cluster = self._job(caller), self._reader.cluster
        told = master_news.news(cluster, job)
        containers = [self._container(job, grant) for grant in told.grants]
        updates = self._node_updates.setdefault(job, NodeUpdates({}))
        return pb.AllocateResponse(
            response_id=exchange.sequence,
            allocated=containers,
            completed=[self._status(job, each) for each in told.completed],
            headroom=sizes.write(to_resources(told.headroom)),
            updated_nodes=updates.reports(exchange.sequence, cluster.scheduler.nodes, clock.now()),
            nodes=len(cluster.scheduler.nodes),
            preempt=self._preemption(job, [*filter(None, map(job.grant, told.preempting))]),
            node_tokens=[
                {
                    "node": each.node,
                    "token": tokens.token(caller.name, "NMToken", each.token.service),
                }
                for each in containers
            ],
        )

    async def _finish(self, caller: Caller, request: Message) -> Message:
        finish = Finish(_ENDINGS.get(request.final_status, "failed"), request.diagnostics[:4000])
        await self._writer.request(events.MasterFinishes(caller.name, checked(finish)))
        return pb.FinishResponse(is_unregistered=True)

    async def _start(self, caller: Caller, request: Message) -> Message:
        job, started = self._job(caller), []
        for each in request.starts:
            token = each.token.identifier.decode("latin-1")
            index = master_tokens.grant_named(job.record, token)
            if index is None:
                raise AccessError("this token is for none of this application's containers")
            name = self._applications.container_name(
                job.id, job.side.attempt, index + _FIRST_CONTAINER
            )
            host = each.token.service.rpartition(":")[0]
            start = Start(token, worker_program(Launch.read(each.context), name, host))
            await self._writer.request(events.MasterLaunches(caller.name, checked(start)))
            started.append(self._container_id(job, index))
        return pb.StartContainersResponse(succeeded=started)

    async def _stop(self, caller: Caller, request: Message) -> Message:
        await self._writer.request(events.MasterReleases(caller.name, _grants(request.ids)))
        return pb.StopContainersResponse(succeeded=request.ids)

    def _job(self, caller: Caller) -> MasteredJob:
        return master_news.job_of(self._reader.cluster, caller.name)

    def _rows(self, ask: Message) -> Iterable[Row]:
        if (
            min(ask.priority.value, ask.count, ask.request_id + 1) < 0
            or ask.request_id + 1 >= _IDS_PER_PRIORITY
        ):
            raise InputError("an ask's priority, count or request id is out of range")
        priority = ask.priority.value * _IDS_PER_PRIORITY + ask.request_id + 1
        size, label = sizes.read(ask.size), ask.label or None
        return [
            Row(priority, size, ask.count, where, ask.relax, label)
            for where in self._called(ask.location)
        ]

    def _called(self, location: str) -> list[str]:
        """rota's names for a location. A master knows nodes by their addresses."""
        nodes = self._reader.cluster.scheduler.nodes
        if location == "*" or location.startswith("/") or location in nodes:
            return [location[:130]]
        return [name for name, node in nodes.items() if node.info.address == location] or [
            location[:128]
        ]

    def _places(self, locations: Iterable[str]) -> Places:
        known = [name for each in locations for name in self._called(each)]
        racks = tuple(each[1:] for each in known if each.startswith("/"))
        nodes = self._reader.cluster.scheduler.nodes
        return Places(tuple(each for each in known if each in nodes), racks)

    def _container(self, job: MasteredJob, grant: views.Grant) -> Message:
        node = self._reader.cluster.scheduler.nodes.get(grant.node)
        port = (node and node.info.relay_port) or 0
        priority, request_id = divmod(grant.priority, _IDS_PER_PRIORITY)
        service = f"{grant.address}:{port}"
        return pb.Container(
            id=self._container_id(job, grant.id),
            node={"host": grant.address, "port": port},
            node_http_address=f"{grant.address}:0",
            size=sizes.write(to_resources(grant.size)),
            priority={"value": priority},
            token={
                "identifier": grant.token.encode(),
                "password": b"",
                "kind": "ContainerToken",
                "service": service,
            },
            request_id=request_id - 1,
        )

    def _status(self, job: MasteredJob, done: views.Completion) -> Message:
        status = _EXIT_STATUS.get(done.cause, _ABORTED)
        if done.cause in (Cause.EXITED, Cause.CANNOT_START):
            status = done.exit_code or 0
        id = self._container_id(job, done.id)
        return pb.ContainerStatus(
            id=id, state="C_COMPLETE", diagnostics=done.message, exit_status=status
        )

    def _preemption(self, job: MasteredJob, threatened: list[Attempt]) -> Message | None:
        """Containers that are being stopped are in the strict contract. Those that a round has
        only chosen are in the negotiable one, since giving back others may yet spare them.
        """
        if not threatened:
            return None
        message = pb.Preemption()
        for each in threatened:
            contract = message.strict if each.stopping else message.negotiable
            contract.containers.add(id=self._container_id(job, each.id.index))
            if each.grant and not each.stopping:
                priority = {"value": each.grant.priority // _IDS_PER_PRIORITY}
                wanted = {"location": "*", "size": sizes.write(each.size), "count": 1}
                contract.resources.add(request={"priority": priority, **wanted})
        return message

    def _container_id(self, job: MasteredJob, grant: int) -> Message:
        application = {"id": job.id, "cluster_timestamp": self._applications.timestamp}
        attempt = {"application": application, "number": job.side.attempt}
        return pb.ContainerId(attempt=attempt, id=grant + _FIRST_CONTAINER)


def _grants(containers: Iterable[Message]) -> tuple[int, ...]:
    return tuple(each.id - _FIRST_CONTAINER for each in containers)

"""What the protocols need of a running server."""

from typing import Protocol

from rota.host.callers import Caller
from rota.jobs.cluster import Cluster
from rota.model.events import Amend, Event
from rota.model.records import JobRecord
from rota.model.spec import JobSpec
from rota.store.store import Store


class Backend(Protocol):
    store: Store
    # Whether users other than the server's own may reach it on this machine.
    is_shared: bool

    @property
    def cluster(self) -> Cluster: ...

    def job(self, id: int) -> JobRecord: ...

    def may_manage(self, caller: Caller, job: JobRecord) -> bool: ...

    def managed(self, caller: Caller, id: int) -> JobRecord: ...

    async def request(self, event: Event) -> int | None: ...

    async def submit(
        self, spec: JobSpec, caller: Caller, key: str | None, id: int | None
    ) -> int: ...

    async def cancel(self, caller: Caller, id: int) -> None: ...

    async def change(self, caller: Caller, event: Amend) -> None: ...

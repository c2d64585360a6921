"""What a viewer may do to a job and to its tasks, so that a page has no button that must fail."""

from typing import Literal

from rota.host.callers import Caller
from rota.jobs.edits import hold_requeue_cancel, retrying
from rota.model import views
from rota.model.records import JobRecord, State
from rota.server.access.permissions import Permissions
from rota.server.jobs.retries import what_is_gone
from rota.server.reader import Reader

Action = Literal["hold", "release", "rerun-failed", "rerun-cancelled", "rerun", "cancel"]


class Actions:
    def __init__(
        self, reader: Reader, permissions: Permissions, caller: Caller, record: JobRecord
    ) -> None:
        admitted, may_manage = record.admitted, permissions.may_manage(caller, record)
        self._record = record
        # The job, if it is the viewer's to change and is not already stopping.
        self._live = (
            reader.cluster.jobs.get(record.id) if may_manage and not record.verdict else None
        )
        self._may_unlock = permissions.administers(caller, record.queue)
        self._may_release = self._may_unlock or admitted.held_by in ("", caller.name)
        self._may_reopen = (
            may_manage
            and record.ended_at is not None
            and retrying.can_start_again(admitted)
            and not what_is_gone(reader, record)
        )
        self._may_rerun_some = bool(self._live or self._may_reopen) and not (
            retrying.restarts_whole(record) or admitted.spec.every or admitted.is_of_pods
        )

    def on_job(self, counts: dict[State, int]) -> list[Action]:
        admitted, is_live = self._record.admitted, bool(self._live)
        has_own_holds = any(
            self._may_unlock or held - admitted.locked_tasks.get(role, frozenset())
            for role, held in admitted.held_tasks.items()
            if held
        )

        def is_a_part(state: State) -> bool:
            return self._may_rerun_some and 0 < counts[state] < sum(counts.values())

        allowed: dict[Action, object] = {
            "hold": is_live and counts[State.WAITING] and not admitted.held_by,
            "release": is_live and self._may_release and (admitted.held_by or has_own_holds),
            "rerun-failed": is_a_part(State.FAILED),
            "rerun-cancelled": is_a_part(State.CANCELLED),
            "rerun": self._may_reopen,
            "cancel": is_live,
        }
        return [action for action, is_allowed in allowed.items() if is_allowed]

    def on_task(self, group: views.TaskGroup, index: int) -> list[Action]:
        admitted, live = self._record.admitted, self._live
        if group.state.ended:
            return ["rerun"] if self._may_rerun_some else []
        if not (live and group.state is State.WAITING and not admitted.spec.every):
            return []
        if not hold_requeue_cancel.goes_its_own_way(live, group.role):
            return []
        if not (group.held or admitted.held_by):
            return ["hold"]
        is_locked = index in admitted.locked_tasks.get(group.role, ()) and not self._may_unlock
        is_held_whole = admitted.held_by not in ("", self._record.user)
        return ["release"] if self._may_release and not (is_locked or is_held_whole) else []

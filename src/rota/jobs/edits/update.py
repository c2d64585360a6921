"""`rota update`: the job as it would be after a change, or why it cannot be changed so."""

from collections.abc import Iterator, Sequence
from math import ceil, inf

from msgspec.structs import replace

from rota.jobs.admission import presets
from rota.jobs.admission.admit import size_to_charge, within_caps
from rota.jobs.admission.feasibility import check_job
from rota.jobs.admission.queue_routing import route
from rota.jobs.admission.whole_node import filling_nodes
from rota.jobs.controller.job import Job
from rota.jobs.controller.time_limit import counts_from, span_of
from rota.model import phrases
from rota.model.config import PresetConfig, QueueConfig
from rota.model.errors import InputError, RotaError, choices
from rota.model.records import Admitted, State, User
from rota.model.requests import Update
from rota.model.spec import JobSpec, SlurmJob
from rota.scheduler.explain.queue_moves import why_not_moved
from rota.scheduler.explain.time_extensions import delayed_by, windows_met
from rota.scheduler.state.entities import Queue
from rota.scheduler.view import SchedulerView


def updated(
    scheduler: SchedulerView, job: Job, change: Update, owner: User
) -> tuple[Admitted, list[str]]:
    """The changed job, with warnings. It keeps the defaults that it was given."""
    before, leaf = job.record.admitted, job.application.queue
    if is_moved := change.queue is not None and not leaf.config.is_called(change.queue):
        leaf = route(scheduler, change.queue, owner)
    if change.stall_s and before.pods:
        raise InputError("--stall needs agents; this cluster runs pods")
    spec = _resized(job, _still_standing(_with_terms(job.spec, change), change), change)
    spec, own = _under_presets(scheduler, job, spec, change, leaf, owner)
    is_placed_anew = is_moved or spec.presets != job.spec.presets
    spec = _with_priority(spec, change, presets.combined(leaf.config, own), is_placed_anew)
    warnings = [*_warnings(job, spec, change, leaf)]
    if is_moved:
        spec = replace(within_caps(spec, leaf.config), slurm=replace(spec.slurm, account=None))
    if (is_placed_anew or change.time_s) and not change.force:
        presets.check_time(spec.time_s, leaf.config, own)
    after = replace(before, spec=spec, queue=leaf.path, name=change.name or before.name)
    if after.name != before.name and job.record.started_at is not None:
        after = replace(after, first_name=before.first_name or before.name)
    if is_resized := change.sizes or spec.roles != job.spec.roles:
        sizes = {role.name: size_to_charge(scheduler, spec, role, leaf) for role in spec.roles}
        after = replace(after, sizes=sizes)
    if is_placed_anew or is_resized:
        check_job(scheduler, after, owner.name)
    if is_moved and job.is_running:
        _check_move(scheduler, job, leaf, spec)
    if spec.time_s != job.spec.time_s and job.is_running:
        warnings += _check_retiming(scheduler, job, spec, change.force)
        first_time_s = before.first_time_s if before.is_retimed else job.spec.time_s
        after = replace(after, is_retimed=True, first_time_s=first_time_s)
    return after, warnings


def _with_priority(spec: JobSpec, change: Update, queue: QueueConfig, is_moved: bool) -> JobSpec:
    """One that an admin has forced lasts until the job is moved."""
    asked = spec.priority if change.priority is None else change.priority
    is_capped = is_moved if change.priority is None else not change.force
    return replace(spec, priority=queue.job_priority(asked) if is_capped else asked)


def _warnings(job: Job, spec: JobSpec, change: Update, leaf: Queue) -> Iterator[str]:
    if change.priority not in (None, spec.priority):
        by = f"queue {leaf.path}" if leaf.config.max_priority == spec.priority else "its preset"
        yield f"{by} allows a priority of {spec.priority} at most"
    held = job.application.allocations.values()
    if spec.checkpoint_s is None and any(each.is_guest for each in held):
        yield "it runs in reserved room, and will still be stopped when that is needed"


def _under_presets(
    scheduler: SchedulerView, job: Job, spec: JobSpec, change: Update, leaf: Queue, owner: User
) -> tuple[JobSpec, list[PresetConfig]]:
    own = [each.config for each in job.application.terms.presets]
    is_moved = leaf is not job.application.queue
    if change.presets is not None or is_moved:  # the new queue may have a default QOS
        spec, own = _with_other_presets(scheduler, job, spec, change.presets or (), leaf, owner)
    has_others = spec.presets != job.spec.presets
    if has_others or is_moved:
        presets.check_access(scheduler, own, owner, leaf)
    if (has_others or change.sizes) and any(each.whole_node for each in own):
        spec = filling_nodes(scheduler, spec, owner.name)
    return spec, own


def _with_other_presets(
    scheduler: SchedulerView,
    job: Job,
    spec: JobSpec,
    names: Sequence[str],
    leaf: Queue,
    owner: User,
) -> tuple[JobSpec, list[PresetConfig]]:
    """The job with those presets in the place of its own of their kinds. It keeps its sizes."""
    new, old = presets.named(scheduler.config, names), job.application.terms.presets
    kinds = {each.qos for each in new}
    kept = [each.config for each in old if not (each.is_gone or each.config.qos in kinds)]
    own = presets.with_default_ones(scheduler.config, [*new, *kept], leaf)
    if tuple(each.name for each in own) == spec.presets:
        return spec, own
    if job.is_running:
        raise RotaError(
            f"job {job.id} is running, and presets can change only while it waits; "
            f"`rota requeue --hold {job.id}` makes it wait"
        )
    presets.check_room(scheduler, [each for each in own if each.name not in spec.presets], owner)
    changed = presets.applied(spec, own)
    before = presets.combined(leaf.config, [each.config for each in old]).job_priority(None)
    if spec.priority == before:  # it has stated none of its own
        changed = replace(changed, priority=presets.combined(leaf.config, own).job_priority(None))
    by_kind = {"qos" if each.qos else "partition": each.name for each in new}
    slurm = spec.slurm.changed(**by_kind) if spec.slurm.partition else spec.slurm
    return replace(changed, slurm=slurm), own


def _check_move(scheduler: SchedulerView, job: Job, leaf: Queue, spec: JobSpec) -> None:
    """Raises if the tasks that run could not have started in that queue now."""
    problem = why_not_moved(scheduler, job.application, leaf)
    if spec.grace_s < job.spec.grace_s:  # its nodes have been told the longer one
        problem = f"its grace period is past `max_grace`, which is {phrases.duration(spec.grace_s)}"
    if problem:
        raise RotaError(
            f"job {job.id} cannot move to {leaf.path} while it runs: {problem}; "
            f"`rota requeue --hold {job.id}` makes it wait, and then it can"
        )


def _with_terms(spec: JobSpec, change: Update) -> JobSpec:
    if change.time_s is not None:
        time_s = None if change.time_s == "unlimited" else change.time_s
        spec = replace(spec, time_s=time_s, no_time_limit=time_s is None)
    if change.begin_at is not None:
        spec = replace(spec, begin_at=change.begin_at)
    if change.checkpoint_s is not None:
        checkpoint_s = None if change.checkpoint_s == "never" else change.checkpoint_s
        spec = spec.changed(checkpoint_s=checkpoint_s)
    if change.stall_s is not None:
        spec = replace(spec, stall_s=change.stall_s)
    if change.max_running:
        if not spec.array:
            raise InputError("the job is no array, so it has no %N to change")
        spec = replace(spec, array=replace(spec.array, max_running=change.max_running))
    return spec


def _still_standing(spec: JobSpec, change: Update) -> JobSpec:
    if change.share is not None:
        spec = spec.changed(share=tuple(each for each in change.share if each != "none"))
    if change.check:
        spec = spec.changed(check=change.check)
    if change.idle_s is not None:
        spec = spec.changed(idle_s=change.idle_s or None)
    if change.every and not spec.every:
        raise InputError("the job is no schedule; submit a new one with --every")
    return replace(spec, every=change.every) if change.every else spec


def _resized(job: Job, spec: JobSpec, change: Update) -> JobSpec:
    if not (sizes := change.sizes):
        return spec
    if job.master or job.record.admitted.pods:
        raise InputError("a job with a master, or of pods, cannot be resized; submit it again")
    if job.is_running and not (spec.array and job.counts[State.WAITING]):
        raise RotaError(
            f"job {job.id} is running, and sizes can change only while it waits; "
            f"`rota requeue --hold {job.id}` makes it wait"
        )
    if change.role and change.role not in job.roles:
        raise InputError(f"the job has no role {change.role!r}; {choices(change.role, job.roles)}")
    roles = (
        role.changed(**sizes) if change.role in (None, role.name) else role for role in spec.roles
    )
    spec = spec.changed(roles=tuple(roles))
    return replace(spec, slurm=_for_its_size(spec)) if spec.slurm.ntasks else spec


def _for_its_size(spec: JobSpec) -> SlurmJob:
    """What each of Slurm's tasks gets, of what a node now has for them."""
    slurm, role = spec.slurm, spec.roles[0]
    on_a_node = ceil((slurm.ntasks or 1) / role.max_tasks)
    return slurm.changed(
        is_resized=True,
        cpus_per_task=slurm.cpus_per_task and max(1, int((role.cpus or 1) // on_a_node)),
        gpus_per_task=(slurm.gpus_per_task and int(role.gpus // on_a_node)) or None,
    )


def _check_retiming(scheduler: SchedulerView, job: Job, spec: JobSpec, force: bool) -> list[str]:
    """Raises if the running tasks cannot have the new limit. Returns warnings if it is forced."""
    if job.record.admitted.pods:
        raise RotaError("Kubernetes cannot change the time limit of a pod that runs")
    began = min(counts_from(job.record, each) for each in job.live_attempts())
    if (ran_s := scheduler.now - began) >= (spec.time_s or inf):
        raise InputError(f"job {job.id} has already run for {phrases.duration(ran_s)}; give more")
    delays = [
        f"job {other.id} of {other.user}" + (f" by {phrases.duration(by_s)}" if by_s < inf else "")
        for other, by_s in delayed_by(job.application, span_of(spec)).items()
    ]
    if delays and not force:
        raise RotaError(
            f"that would delay {phrases.listing(delays)}, for which its room is reserved; "
            "ask for less, or have an admin add --force"
        )
    clashes = [
        f"{node} is {window.in_words(scheduler.now)}"
        for node, window in windows_met(job.application, span_of(spec)).items()
    ]
    if clashes and not force:
        raise RotaError(f"{clashes[0]}; ask for less, or have an admin add --force")
    return [*(f"this delays {each}" for each in delays), *clashes]

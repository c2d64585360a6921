"""Fills in a queue's defaults, and refuses at once a job that could never start."""

from collections.abc import Mapping
from math import inf

from msgspec.structs import asdict, replace

from rota.jobs.feasibility import check_gang, check_limits, check_master, check_task
from rota.jobs.routing import route
from rota.model import phrases
from rota.model.config import QueueConfig
from rota.model.errors import InputError, choices
from rota.model.events import Amend
from rota.model.pods import Kubernetes, PodRole
from rota.model.records import Admitted, User
from rota.model.resources import NOTHING, Resources, to_milli
from rota.model.spec import NO_RETRY, JobSpec, RetryPolicy, RoleSpec
from rota.scheduler.measure import charged_size
from rota.scheduler.placement import registry
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import Queue

_OR_APART = "; for tasks that need not start together, use --array or --no-gang"


def admit(scheduler: Scheduler, spec: JobSpec, user: User) -> Admitted:
    leaf = route(scheduler, spec.queue, user)
    spec = _with_defaults(spec, leaf.config)
    sizes = {}
    for role in spec.roles:
        try:
            sizes[role.name] = (
                NOTHING if role.granted else checked_size(scheduler, spec, role, leaf)
            )
        except InputError as refusal:
            where = f"role {role.name}: " if len(spec.roles) > 1 and not spec.has_own_master else ""
            raise InputError(f"{where}{refusal}") from None
    admitted = Admitted(spec, spec.name or _default_name(spec), leaf.path, sizes)
    check_master(scheduler, admitted)
    if spec.is_gang:
        check_gang(scheduler, admitted, leaf, _OR_APART)
    return admitted


def admit_pods(
    scheduler: Scheduler, spec: JobSpec, user: User, pods: dict[str, PodRole]
) -> Admitted:
    """Their sizes are their own. One that fits no node may wait, as an autoscaler may add one."""
    leaf = route(scheduler, spec.queue, user)
    spec = replace(_with_defaults(spec, leaf.config), grace_s=spec.grace_s, roles=spec.roles)
    sizes = {
        role.name: charged_size(_asked(role), scheduler.settings, leaf.config)
        for role in spec.roles
    }
    for role in spec.roles:
        _check_role(role, leaf)
        check_limits(sizes[role.name], leaf)
    return Admitted(spec, spec.name or "pod", leaf.path, sizes, pods)


def admit_as_pods(
    scheduler: Scheduler, spec: JobSpec, user: User, kubernetes: Kubernetes
) -> Admitted:
    """For a job whose pods rota is to create. They run in their image, with none of the submitter's
    environment.
    """
    if spec.has_own_master or spec.snapshot or any(role.files is not None for role in spec.roles):
        raise InputError("own masters, --snapshot and files need agents; this cluster runs pods")
    if spec.takes_input:
        option = "--pty" if spec.terminal else "--stdin"
        raise InputError(
            f"{option} needs agents; on Kubernetes, use `kubectl exec` on the job's pod"
        )
    for role in spec.roles:
        if not role.image:
            raise InputError(
                "this cluster runs pods, so the job needs an image; name one with --image"
            )
        if role.gpus % 1:
            raise InputError("on Kubernetes a task takes whole GPUs; fractions need agents")
        if "\0" in "".join([*role.command, *role.env, *role.env.values()]):
            raise InputError("on Kubernetes, arguments and variables must be UTF-8")
    bare = replace(
        spec, env={}, cwd="/", roles=tuple(replace(role, image=None) for role in spec.roles)
    )
    admitted = admit(scheduler, bare, user)
    pairs = zip(admitted.spec.roles, spec.roles, strict=True)
    roles = tuple(replace(role, image=stated.image) for role, stated in pairs)
    pods = {role.name: PodRole(kubernetes.needs(bool(role.gpus))) for role in roles}
    return replace(admitted, spec=replace(admitted.spec, roles=roles), pods=pods)


def _asked(role: RoleSpec) -> Resources:
    return Resources(to_milli(role.cpus or 1), role.mem_bytes or 0, to_milli(role.gpus))


def checked_size(scheduler: Scheduler, spec: JobSpec, role: RoleSpec, leaf: Queue) -> Resources:
    """What a task of the role is charged."""
    if spec.unmanaged and role.master:
        return NOTHING
    size = charged_size(_asked(role), scheduler.settings, leaf.config)
    _check_role(role, leaf)
    if scheduler.nodes:
        _check_total(role, size)
    check_task(scheduler, spec, role, size, leaf)
    return size


def amend(scheduler: Scheduler, admitted: Admitted, change: Amend) -> Admitted:
    """A job that moves must be one that its new queue would take."""
    spec, leaf = admitted.spec, scheduler.queues[admitted.queue]
    if change.queue is not None and not leaf.config.is_called(change.queue):
        leaf = scheduler.queues[
            admit(scheduler, replace(spec, queue=change.queue), change.owner).queue
        ]
        if leaf.config.max_time_s and not spec.time_s:
            raise InputError(f"queue {leaf.path} needs a time limit, and the job has none")
    priority = leaf.config.job_priority(
        spec.priority if change.priority is None else change.priority
    )
    return replace(admitted, queue=leaf.path, spec=replace(spec, priority=priority))


def rescale(scheduler: Scheduler, admitted: Admitted, tasks: Mapping[str, int]) -> Admitted:
    """For a role that grows as room appears, the number is the most that it may have."""
    spec = admitted.spec
    roles = {role.name: role for role in spec.roles}
    for name, count in tasks.items():
        if name not in roles:
            raise InputError(f"the job has no role {name!r}; {choices(name, roles)}")
        if admitted.is_of_pods:
            raise InputError("its pods are made by something else; scale that")
        if spec.array or roles[name].master or roles[name].granted:
            raise InputError("an array, a master and a master's grants cannot be scaled")
        roles[name] = replace(roles[name], tasks=count)
    # Built anew, so that the checks on a spec are made again.
    scaled = replace(admitted, spec=JobSpec(**{**asdict(spec), "roles": tuple(roles.values())}))
    grows = any(roles[role.name].fixed_tasks > role.fixed_tasks for role in spec.roles)
    if spec.is_gang and grows:
        check_gang(scheduler, scaled, scheduler.queues[admitted.queue])
    return scaled


def _with_defaults(spec: JobSpec, queue: QueueConfig) -> JobSpec:
    defaults = queue.defaults
    time_s = spec.time_s or (None if spec.no_time_limit else defaults.time_s or queue.max_time_s)
    if queue.max_time_s and (time_s or inf) > queue.max_time_s:
        raise InputError(
            f"queue {queue.path} allows a time of {phrases.duration(queue.max_time_s)} at most, "
            f"and the job asks for {phrases.duration(time_s) if time_s else 'no limit'}"
        )
    if spec.has_own_master:
        master = spec.roles[0]
        # As in YARN, it has a second attempt.
        spec = replace(
            spec,
            roles=(replace(master, retry=master.retry or RetryPolicy(max=1)), _granted(master)),
        )
    roles = tuple(
        replace(
            role,
            cpus=role.cpus or (None if role.total_cpus else defaults.cpus),
            mem_bytes=role.mem_bytes or defaults.mem_bytes,
            label=role.label or defaults.label,
            # A gang restarts whole. Other tasks come back one by one.
            retry=role.retry or (NO_RETRY if spec.is_gang and role.joins_gang else RetryPolicy()),
            total_cpus=(role.total_cpus == "all" and defaults.total_cpus) or role.total_cpus,
        )
        for role in spec.roles
    )
    return replace(
        spec,
        grace_s=min(spec.grace_s, queue.max_grace_s),
        roles=roles,
        gang=spec.is_gang,
        retry=spec.retry or (RetryPolicy() if spec.is_gang else NO_RETRY),
        time_s=time_s,
        priority=queue.job_priority(spec.priority),
    )


def _granted(master: RoleSpec) -> RoleSpec:
    name = "worker" if master.name != "worker" else "granted"
    return RoleSpec(name, ("granted",), granted=True, min_failed="never")


def _default_name(spec: JobSpec) -> str:
    """The program; for an interpreter, its script."""
    program, *arguments = (word.rpartition("/")[2] for word in spec.roles[0].command[:3])
    if program.startswith(("python", "bash", "sh")) and "-c" not in arguments:
        program = next((word for word in arguments if not word.startswith("-")), program)
    return (
        "".join(
            letter if letter.isprintable() else "?" for letter in program.partition(" ")[0][:60]
        )
        or "job"
    )


def _check_role(role: RoleSpec, leaf: Queue) -> None:
    if role.image:
        raise InputError(
            f"the job names the image {role.image[:200]!r}, but agents run no containers; "
            "add --no-image to run it on the host, with the programs that are there"
        )
    if role.placement:
        registry.find(role.placement)
    if role.label and not leaf.config.may_use(role.label):
        raise InputError(f"queue {leaf.path} may not use nodes labelled {role.label!r}")


def _check_total(role: RoleSpec, size: Resources) -> None:
    if role.total_cpus and role.total_cpus != "all" and to_milli(role.total_cpus) < size.millicores:
        raise InputError("'total_cpus' is less than one task needs; raise it, or lower 'cpus'")

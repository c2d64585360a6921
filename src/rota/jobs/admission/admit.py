"""Fills in a job's defaults, and refuses it at once if it could never start."""

from collections.abc import Mapping
from contextlib import suppress
from math import ceil

from msgspec.structs import replace

from rota.jobs.admission import presets
from rota.jobs.admission.feasibility import check_job
from rota.jobs.admission.queue_routing import route
from rota.jobs.admission.whole_node import filling_nodes
from rota.model.config import QueueConfig
from rota.model.errors import InputError, choices
from rota.model.pods import Kubernetes, PodRole
from rota.model.records import Admitted, JobRecord, User
from rota.model.resources import MILLI, NOTHING, Resources, to_milli
from rota.model.role_spec import NO_RETRY, SCRIPT, RetryPolicy, RoleSpec
from rota.model.spec import JobSpec
from rota.scheduler.placement import strategies
from rota.scheduler.state.dominant_share import charged_size
from rota.scheduler.state.entities import Queue
from rota.scheduler.view import SchedulerView

_SERVICE_BACKOFF_S = 60  # the longest


def admit(
    scheduler: SchedulerView, spec: JobSpec, user: User, pods: dict[str, PodRole] | None = None
) -> Admitted:
    """The job as it is accepted. With `pods`, its tasks already exist, with their own sizes."""
    own, stated = presets.named(scheduler.config, spec.presets), spec
    queue_names = (spec.queue, *(each.queue for each in reversed(own)))
    leaf = route(scheduler, next(filter(None, queue_names), None), user)
    own = presets.with_default_ones(scheduler.config, own, leaf)
    presets.check_access(scheduler, own, user, leaf)
    presets.check_room(scheduler, own, user)
    presets.check_licenses(scheduler.config, spec)
    queue = presets.combined(leaf.config, own)
    spec = _with_defaults(presets.applied(spec, own), queue)
    presets.check_time(spec.time_s, leaf.config, own)
    if spec.whole_node and not pods:
        spec = filling_nodes(scheduler, spec, user.name)
    if pods:
        spec = replace(spec, grace_s=stated.grace_s, roles=stated.roles)
    sizes = {role.name: size_to_charge(scheduler, spec, role, leaf) for role in spec.roles}
    name = spec.name or ("pod" if pods else _default_name(spec))
    admitted = Admitted(spec, name, leaf.path, sizes, pods or {}, user.name if spec.hold else "")
    try:
        check_job(scheduler, admitted, user.name)
    except InputError as refusal:
        if not pods and _fits_without_defaults(scheduler, admitted, stated, user):
            raise InputError(
                f"{refusal}; its queue adds CPUs or memory by default, unless you state them"
            ) from None
        raise
    return admitted


def _fits_without_defaults(
    scheduler: SchedulerView, job: Admitted, stated: JobSpec, user: User
) -> bool:
    leaf = scheduler.queues[job.queue]
    bare = {role.name: size_to_charge(scheduler, job.spec, role, leaf) for role in stated.roles}
    with suppress(InputError):
        if not job.spec.whole_node and (sizes := job.sizes | bare) != job.sizes:
            check_job(scheduler, replace(job, sizes=sizes), user.name)
            return True
    return False


def admit_as_pods(
    scheduler: SchedulerView, spec: JobSpec, user: User, kubernetes: Kubernetes
) -> Admitted:
    """Admits a job whose pods rota is to create. They get none of the submitter's environment."""
    if spec.has_own_master or spec.snapshot or any(role.files is not None for role in spec.roles):
        raise InputError("own masters, --snapshot and files need agents; this cluster runs pods")
    if spec.output or spec.error:
        raise InputError("--output and --error need agents; this cluster runs pods")
    if spec.warn or spec.once or spec.access or any(role.script for role in spec.roles):
        raise InputError("scripts, --warn, --once and --access need agents; this cluster runs pods")
    if spec.service:
        raise InputError("--service needs agents; on Kubernetes, give rota a Deployment's pods")
    if spec.stall_s:
        raise InputError("--stall needs agents; this cluster runs pods")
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
        if role.mounts:
            raise InputError("--mount needs agents; this cluster runs pods")
        if role.gpus % 1:
            raise InputError("on Kubernetes a task takes whole GPUs; fractions need agents")
        if "\0" in "".join([*role.command, *role.env, *role.env.values()]):
            raise InputError("on Kubernetes, arguments and variables must be UTF-8")
    bare = tuple(replace(role, image=None) for role in spec.roles)
    admitted = admit(scheduler, replace(spec, env={}, cwd="/", roles=bare), user)
    pairs = zip(admitted.spec.roles, spec.roles, strict=True)
    roles = tuple(replace(role, image=stated.image) for role, stated in pairs)
    pods = {role.name: PodRole(kubernetes.needs(bool(role.gpus))) for role in roles}
    return replace(admitted, spec=replace(admitted.spec, roles=roles), pods=pods)


def checked_size(scheduler: SchedulerView, job: JobRecord, role: RoleSpec) -> Resources:
    """What a task that the job's own master asks for is charged. Raises if it could never start."""
    spec = replace(job.admitted.spec, roles=(role,), unmanaged=False)
    size = size_to_charge(scheduler, spec, role, scheduler.queues[job.queue])
    check_job(scheduler, Admitted(spec, job.name, job.queue, {role.name: size}), job.user)
    return size


def size_to_charge(
    scheduler: SchedulerView, spec: JobSpec, role: RoleSpec, leaf: Queue
) -> Resources:
    if role.granted or (spec.unmanaged and role.master):
        return NOTHING
    asked = Resources(to_milli(role.cpus or 1), role.mem_bytes or 0, to_milli(role.gpus))
    size, total = charged_size(asked, scheduler.settings, leaf.config), role.total_cpus
    if role.placement:
        strategies.find(role.placement)
    if scheduler.nodes and total and total != "all" and to_milli(total) < size.millicores:
        raise InputError("'total_cpus' is less than one task needs; raise it, or lower 'cpus'")
    return size


def rescale(scheduler: SchedulerView, job: JobRecord, tasks: Mapping[str, int]) -> Admitted:
    """The job with new numbers of tasks. For a role that grows, the number is its most."""
    admitted, spec = job.admitted, job.admitted.spec
    roles = {role.name: role for role in spec.roles}
    for name, count in tasks.items():
        if name not in roles:
            raise InputError(f"the job has no role {name!r}; {choices(name, roles)}")
        if admitted.is_of_pods:
            raise InputError("its pods are made by something else; scale that")
        if spec.once:
            raise InputError("a job with --once cannot be scaled")
        if spec.array or roles[name].master or roles[name].granted:
            raise InputError("an array, a master and a master's grants cannot be scaled")
        roles[name] = replace(roles[name], tasks=count)
    scaled = replace(admitted, spec=spec.changed(roles=tuple(roles.values())))
    grows = any(roles[role.name].fixed_tasks > role.fixed_tasks for role in spec.roles)
    if spec.is_gang and grows:
        check_job(scheduler, scaled, job.user)
    return scaled


def _with_defaults(spec: JobSpec, queue: QueueConfig) -> JobSpec:
    defaults = queue.defaults
    usual_s = (None if spec.service else defaults.time_s) or queue.max_time_s
    time_s = spec.time_s or (None if spec.no_time_limit else usual_s)
    if spec.service:
        spec = _kept_running(spec)
    if spec.has_own_master:
        # As in YARN, a master has a second attempt.
        master = replace(spec.roles[0], retry=spec.roles[0].retry or RetryPolicy(max=1))
        spec = replace(spec, roles=(master, _granted(master)))
    roles = tuple(
        replace(
            _with_default_sizes(role, queue),
            label=role.label or defaults.label,
            # A gang restarts whole. Other tasks come back one by one.
            retry=role.retry or (NO_RETRY if spec.is_gang and role.joins_gang else RetryPolicy()),
            total_cpus=(role.total_cpus == "all" and defaults.total_cpus) or role.total_cpus,
        )
        for role in spec.roles
    )
    return replace(
        within_caps(spec, queue),
        roles=roles,
        gang=spec.is_gang,
        retry=spec.retry or (RetryPolicy() if spec.is_gang else NO_RETRY),
        time_s=time_s,
        stall_s=(defaults.stall_s or None)
        if spec.stall_s is None and not spec.waits_for_people
        else spec.stall_s,
    )


def _kept_running(spec: JobSpec) -> JobSpec:
    """The service with retries after any exit: of each task, or of a gang as a whole."""

    def after_any_exit(stated: RetryPolicy | None) -> RetryPolicy:
        policy = stated or RetryPolicy(max=None)
        if not policy.backoff_s:
            policy = replace(policy, backoff_s=1, max_backoff_s=_SERVICE_BACKOFF_S)
        return replace(policy, on="any-exit")

    if spec.is_gang:
        roles = tuple(replace(role, min_succeeded=1) for role in spec.roles)
        return replace(spec, roles=roles, retry=after_any_exit(spec.retry))
    roles = tuple(replace(role, retry=after_any_exit(role.retry)) for role in spec.roles)
    return replace(spec, roles=roles)


def within_caps(spec: JobSpec, queue: QueueConfig) -> JobSpec:
    """The job with no longer a grace period, and no higher a priority, than the queue allows."""
    grace_s, priority = min(spec.grace_s, queue.max_grace_s), queue.job_priority(spec.priority)
    return replace(spec, grace_s=grace_s, priority=priority)


def _with_default_sizes(role: RoleSpec, queue: QueueConfig) -> RoleSpec:
    """What a task gets for its GPUs is kept within the queue's largest task."""
    defaults, most = queue.defaults, queue.max_task
    cpus, mem_bytes, models = defaults.cpus, defaults.mem_bytes, role.gpu_models
    if role.gpus:
        if defaults.cpus_per_gpu:
            cpus = min(ceil(to_milli(defaults.cpus_per_gpu) * role.gpus), most.millicores) / MILLI
        if not (models or role.gpu_mem_bytes):
            models = defaults.gpu_models
    if role.gpus and defaults.mem_per_gpu_bytes:
        mem_bytes = min(ceil(defaults.mem_per_gpu_bytes * role.gpus), most.mem_bytes)
    elif defaults.mem_per_cpu_bytes:
        mem_bytes = min(ceil(defaults.mem_per_cpu_bytes * (role.cpus or cpus or 1)), most.mem_bytes)
    return replace(
        role,
        cpus=role.cpus or (None if role.total_cpus else cpus),
        mem_bytes=role.mem_bytes or mem_bytes,
        gpu_models=models,
    )


def _granted(master: RoleSpec) -> RoleSpec:
    name = "worker" if master.name != "worker" else "granted"
    return RoleSpec(name, ("granted",), granted=True, min_failed="never")


def _default_name(spec: JobSpec) -> str:
    """The name of the job's program, or of its script if the program is an interpreter."""
    if spec.roles[0].command[0] == SCRIPT:
        return "script"
    program, *arguments = (word.rpartition("/")[2] for word in spec.roles[0].command[:3])
    if (program.startswith("python") or program in ("bash", "sh")) and "-c" not in arguments:
        program = next((word for word in arguments if not word.startswith("-")), program)
    word = program.partition(" ")[0][:60]
    return "".join(letter if letter.isprintable() else "?" for letter in word) or "job"

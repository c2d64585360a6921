"""Which pods must start together: by their labels, or by the parallelism of their Indexed Job."""

from rota.kube.mirror import Mirror
from rota.kube.objects import Pod
from rota.kube.settings import GANG_LABEL, GANG_SIZE_LABEL
from rota.model.errors import InputError
from rota.model.values import MAX_GANG

_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"


def gang_of(pod: Pod) -> str | None:
    """A key: the Job's uid, or the namespace and the label."""
    if name := pod.metadata.labels.get(GANG_LABEL):
        return f"{pod.metadata.namespace}/{name}"
    if _INDEX_ANNOTATION in pod.metadata.annotations:
        return next(
            (each.uid for each in pod.metadata.owner_references if each.kind == "Job"), None
        )
    return None


def title_of(gang: str, mirror: Mirror) -> str:
    return mirror.jobs[gang].title if gang in mirror.jobs else gang


def size_of(gang: str, members: list[Pod], mirror: Mirror) -> int:
    """Once one of them has succeeded, the rest no longer wait for each other.

    One that had ended before any present one was made is of an earlier gang of the same name.
    """
    job = mirror.jobs.get(gang)
    present = [pod for pod in members if not (pod.has_ended or pod.is_going)]
    since = min((pod.metadata.creation_timestamp for pod in present), default="")
    is_past_start = any(
        pod.status.phase == "Succeeded" and _ended_at(pod) > since for pod in members
    )
    if is_past_start or (job and (job.status.succeeded or job.status.failed_indexes)):
        return 1
    stated = {pod.metadata.labels.get(GANG_SIZE_LABEL) for pod in present}
    if stated <= {None} and "/" not in gang:
        if job is None:
            raise InputError("its Job is not known yet")
        stated = {str(max(1, min(job.spec.parallelism, job.spec.completions or 1)))}
    size = stated.pop() if len(stated) == 1 else None
    if not (size and size.isdigit() and 1 <= int(size) <= MAX_GANG):
        raise InputError(
            f"a gang has 1 to {MAX_GANG:,} pods; "
            f"give each the same number in the label {GANG_SIZE_LABEL}"
        )
    return int(size)


def _ended_at(pod: Pod) -> str:
    ends = (each.state.terminated for each in pod.status.container_statuses)
    return max((each.finished_at or "" for each in ends if each), default="")

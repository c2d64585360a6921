"""Adding its tag's present digest to a job's image, so that all of its tasks run the same one.

The client asks the registry, since it has the user's logins, and the server contacts no host for
a user. Where it gets no answer the tag stays, and each node asks for itself.
"""

import warnings
from collections.abc import Mapping

from msgspec.structs import replace

from rota.host import registry
from rota.host.image_names import Reference, is_path
from rota.model.errors import RotaError
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.text import from_portable

# Only a node can tell what these stand for. Podman puts the images that it builds under localhost.
_HOSTS_OF_THE_NODE = ("", "localhost")


def with_digests(spec: JobSpec, known: dict[Reference, str | None]) -> JobSpec:
    """The job with its images pinned. `known` keeps the answers, so each tag is asked for once."""

    def pinned(role: RoleSpec) -> RoleSpec:
        if not role.image:
            return role
        return replace(role, image=with_digest(role.image, spec.cwd, spec.env | role.env, known))

    return replace(spec, roles=tuple(map(pinned, spec.roles)))


def with_digest(
    name: str, cwd: str, env: Mapping[str, str], known: dict[Reference, str | None]
) -> str:
    if is_path(name, from_portable(cwd)):
        return name
    reference = Reference.of(name)
    if reference.digest or reference.host in _HOSTS_OF_THE_NODE:
        return name
    if reference not in known:
        known[reference] = _digest(name, reference, env)
    if not (digest := known[reference]):
        return name
    # With its tag, a node can file the image as that tag's, for when the registry is down.
    return f"{name.removesuffix(f':{reference.tag}')}:{reference.tag}@{digest}"


def _digest(name: str, reference: Reference, env: Mapping[str, str]) -> str | None:
    try:
        return registry.digest_of(reference, env)
    except RotaError as error:
        warnings.warn(
            f"the digest of {name[:200]} could not be looked up ({error}), "
            "so its tasks may run different images if the tag moves",
            stacklevel=1,
        )
        return None

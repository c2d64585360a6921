"""What is sent to the ResourceManager's REST API. Keys that rota has no use for are ignored."""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct, field

from rota.hadoop import containers, sizes
from rota.hadoop.applications import Applications, Submission
from rota.model.values import MAX_PRIORITY

T = TypeVar("T")


class _Entry(Struct, Generic[T]):
    key: str
    value: T


class _Entries(Struct, Generic[T]):
    entry: list[_Entry[T]] = []


class _LocalResource(Struct):
    resource: str
    type: str = "FILE"


class _Commands(Struct):
    command: str | list[str] = ""


class _Container(Struct, rename="kebab"):
    commands: _Commands = field(default_factory=_Commands)
    environment: _Entries[str] | None = None
    local_resources: _Entries[_LocalResource] | None = None


class _Amount(Struct):
    name: str
    value: int = 0


class _Amounts(Struct, rename="camel"):
    resource_information: list[_Amount] = []


class _Resource(Struct, rename="camel"):
    memory: int = 0
    v_cores: int = 1
    resource_informations: _Amounts = field(default_factory=_Amounts)


class _Tags(Struct):
    tag: list[str] = []


class NewApplication(Struct, rename="kebab"):
    application_id: str
    am_container_spec: _Container
    application_name: str = ""
    queue: str = ""
    priority: int | None = None
    resource: _Resource = field(default_factory=_Resource)
    max_app_attempts: int = 0
    application_type: str = ""
    unmanaged: bool = field(default=False, name="unmanaged-AM")
    application_tags: _Tags = field(default_factory=_Tags)
    app_node_label_expression: str = ""

    def submission(self, applications: Applications) -> Submission:
        spec, size = self.am_container_spec, self.resource
        command = spec.commands.command
        launch = containers.Launch(
            [command] if isinstance(command, str) else command,
            {each.key: each.value for each in (spec.environment or _Entries()).entry},
            [
                containers.Resource(each.key, each.value.resource, each.value.type != "FILE")
                for each in (spec.local_resources or _Entries()).entry
            ],
        )
        others = {each.name: each.value for each in size.resource_informations.resource_information}
        return Submission(
            id=applications.id_in(self.application_id),
            name=self.application_name,
            queue=self.queue,
            priority=self.priority,
            launch=launch,
            size=sizes.to_size(size.memory, size.v_cores, others),
            label=self.app_node_label_expression,
            max_attempts=self.max_app_attempts,
            kind=self.application_type,
            tags=self.application_tags.tag,
            unmanaged=self.unmanaged,
        )


class NewState(Struct):
    state: str


class NewQueue(Struct):
    queue: Annotated[str, Meta(max_length=200)]


class NewPriority(Struct):
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]

"""The bounds on parameters that many routes take."""

from typing import Annotated

from litestar.params import Parameter

from rota.model.records import State
from rota.model.values import MAX_GPUS, TASK_PATTERN
from rota.model.views import MAX_PAGE

_MAX_ID = 10**15
_MAX_WAIT_S = 60

JobId = Annotated[int, Parameter(ge=0, le=_MAX_ID)]
OptionalId = Annotated[int | None, Parameter(ge=0, le=_MAX_ID)]
PageSize = Annotated[int, Parameter(ge=1, le=MAX_PAGE)]
WaitSeconds = Annotated[float, Parameter(ge=0, le=_MAX_WAIT_S)]
Instant = Annotated[float | None, Parameter(ge=0, le=1e11)]
TaskName = Annotated[str | None, Parameter(pattern=TASK_PATTERN)]
SearchText = Annotated[str, Parameter(max_length=200, pattern="^[^\\x00]*$")]
StateFilter = Annotated[State | None, Parameter(query="state")]
AttemptNumber = Annotated[int | None, Parameter(ge=1, le=10**9)]
GpuList = Annotated[list[int] | None, Parameter(max_items=MAX_GPUS)]

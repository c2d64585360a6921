"""The client's side of what `runner.py` reads and writes."""

import io
import marshal
import pickle
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any, ClassVar

import cloudpickle

from rota.model import phrases
from rota.model.calls import MAX_BYTES
from rota.model.errors import CallError, InputError

# What one task calls its function with, once for each item.
Arguments = Sequence[tuple[Sequence[Any], Mapping[str, Any]]]


class RemoteTraceback(Exception):  # noqa: N818
    """The cause of an exception that a task has raised, so that its traceback is shown too."""


def of_function(function: Callable[..., Any]) -> bytes:
    return pickle.dumps(_own_import_path()) + _pickled(function)


def of_arguments(arguments: Arguments) -> bytes:
    return _pickled(arguments)


def check_size(function: bytes, arguments: bytes) -> None:
    if (size := len(function) + len(arguments)) > MAX_BYTES:
        raise InputError(
            f"the function and its arguments are {size:,} bytes when pickled, and the limit is "
            f"{phrases.size(MAX_BYTES)}; have it read large inputs from a file"
        )


def outcome(result: bytes, where: str) -> list[Any] | BaseException:
    """The values that a task has returned, or else the exception to raise."""
    found: list[Any] | BaseException
    report = ""
    try:
        inner, report = pickle.loads(result)
        found = pickle.loads(inner)
    except (Exception, SystemExit) as error:
        what = "exception" if report else "value"
        found = CallError(f"the {what} from {where} cannot be unpickled here: {error!r}")
        found.__cause__ = error
    if report and isinstance(found, BaseException):
        found.__cause__ = RemoteTraceback(f'in {where}\n"""\n{report}"""')
    return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the names of code's files for tracebacks, which cloudpickle would leave out."""

    dispatch_table: ClassVar[Mapping[type, Any]] = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
        cloudpickle.Pickler.dispatch_table,
    )


def _pickled(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _own_import_path() -> list[str]:
    """Where this program's own modules are. Those in this folder are found in the job's too."""
    here, found = Path.cwd(), []
    for path in (Path(each).absolute() for each in sys.path):
        is_pythons = any(map(path.is_relative_to, _pythons_folders())) or (
            {"site-packages", "dist-packages"} & {*path.parts}
        )
        if not is_pythons:
            found.append((path.relative_to(here) if path.is_relative_to(here) else path).as_posix())
    return found


def _pythons_folders() -> list[Path]:
    library = Path(pickle.__file__).parent
    return [library, Path(sys.base_prefix, "DLLs"), Path(sys.executable).parent]

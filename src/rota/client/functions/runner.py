"""What each task runs: it fetches its call from the server, makes it, and sends back the outcome.

`script.py` makes a job's script of this file. The task's Python needs only cloudpickle, and not
rota. An older Python must be able to parse the file, so that it can say that it does not fit.
"""

import io
import json
import os
import pickle
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

import cloudpickle

from rota.host.endpoints import pin_of

_ANSWER_TIMEOUT_S = 60
_QUIET_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 5
_TRY_AGAIN = (421, 500, 503)
_MOST_LETTERS = 100_000  # of a traceback


def main(machine_socket: str, most_bytes: int, is_array: bool) -> None:
    env = os.environ.copy()  # the function may change it
    env.setdefault("ROTA_JOB_SERVER", env.get("ROTA_MACHINE_SOCKET") or machine_socket)
    # Of several tasks that make one call, the first gives the value.
    gives_value = is_array or env["ROTA_TASK_INDEX"] == "0"
    call, own_pid = io.BytesIO(_ask(env, "GET", b"")), os.getpid()
    try:
        values = _make(call)
        outcome, report = (_packed(values, "", most_bytes) if gives_value else b""), ""
    except BaseException as error:
        if os.getpid() != own_pid:  # the function has forked, and this is its child
            raise
        outcome, report = _packed_error(error, most_bytes)
    if outcome and os.getpid() == own_pid:
        _ask(env, "PUT", outcome)
    if report:
        sys.exit(report.rstrip())


def _make(call: io.BytesIO) -> list[Any]:
    sys.path[:1] = map(os.path.abspath, pickle.load(call))
    del sys.argv[1:]
    try:
        function, arguments = pickle.load(call), pickle.load(call)
    except ModuleNotFoundError as error:
        error.add_note(
            f"The task ran {sys.executable} on {os.environ['ROTA_NODE']}. Install the module "
            "there, name another with python=, or send your folder along with snapshot=True."
        )
        raise
    call.close()
    return [function(*args, **kwargs) for args, kwargs in arguments]


def _packed(value: object, report: str, most_bytes: int) -> bytes:
    """The report stays apart, so that it can be read even if the exception cannot be."""
    packed = pickle.dumps((cloudpickle.dumps(value), report))
    if len(packed) > most_bytes:
        raise ValueError(
            f"the result is {len(packed):,} bytes when pickled, and the limit is "
            f"{most_bytes >> 20} MiB; save it in a file, and return the path"
        )
    return packed


def _packed_error(error: BaseException, most_bytes: int) -> tuple[bytes, str]:
    """An exception that cannot be sent gives way to the error that says why."""
    for _ in range(2):
        report = "".join(traceback.format_exception(error))[-_MOST_LETTERS:]
        try:
            return _packed(error, report, most_bytes), report
        except Exception as failure:
            failure.__context__, error = error, failure
    return b"", report


def _ask(env: dict[str, str], method: str, body: bytes) -> bytes:
    """Waits for as long as the server is away or full, since the work may have taken days."""
    path = "/v1/jobs/{ROTA_JOB_ID}/call?task={ROTA_TASK_INDEX}&attempt={ROTA_ATTEMPT}".format(**env)
    server, token = env["ROTA_JOB_SERVER"], env.get("ROTA_JOB_TOKEN", "")
    places = [server] if server.startswith("/") else server.split(",")
    head = f"{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: Bearer {token}\r\n\r\n" if token else "\r\n"
    folder = server.rpartition("/")[0]
    if folder and method == "GET" and not os.access(folder, os.X_OK):
        sys.exit(
            f"rota: the task cannot fetch its call, as it cannot see the server's socket {server}; "
            "an agent that joins with --server HOST:PORT gives its tasks another way"
        )
    pause_s, told = 0.05, ""
    while True:
        for place in places:
            try:
                status, answer = _exchange(place, token, head.encode(), body)
                if status < 300:
                    return answer
                problem = json.loads(answer)["error"]
            except (OSError, ValueError) as error:
                status, problem = _TRY_AGAIN[0], f"the server at {server} does not answer ({error})"
            if status not in _TRY_AGAIN:
                sys.exit(f"rota: {problem}")
        if pause_s > _QUIET_PAUSE_S and problem != told:
            with suppress(OSError):  # the function may have closed it
                os.write(2, f"rota: the task waits, as {problem}\n".encode())
            told = problem
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _exchange(place: str, token: str, head: bytes, body: bytes) -> tuple[int, bytes]:
    """One request, by hand: importing `http.client` would take a third of a short call's time."""
    with _connect(place, token) as connection, connection.makefile("rwb") as stream:
        connection.settimeout(_ANSWER_TIMEOUT_S)
        stream.write(head + body)
        stream.flush()
        status, length = int(stream.readline()[9:12]), 0
        for line in iter(stream.readline, b"\r\n"):
            name, value = line.split(b":", 1)
            length = int(value) if name.lower() == b"content-length" else length
        answer = stream.read(length)
    if len(answer) < length:
        raise ConnectionError("it closed the connection")
    return status, answer


def _connect(place: str, token: str) -> socket.socket:
    if place.startswith("/"):
        folder, _, name = place.rpartition("/")
        opened, local = os.open(folder, 0o10000000), socket.socket(socket.AF_UNIX)  # O_PATH
        try:
            local.connect(f"/proc/self/fd/{opened}/{name}")  # the path may be too long
        except OSError:
            local.close()
            raise
        finally:
            os.close(opened)
        return local
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    host, _, port = place.rpartition(":")
    secure = context.wrap_socket(socket.create_connection((host.strip("[]"), int(port)), 10))
    if pin_of(secure.getpeercert(binary_form=True) or b"") != token.split("-")[2]:
        secure.close()
        raise ConnectionError("its certificate is not the one that the job's token pins")
    return secure

"""How the server and the agent both begin, and how they end."""

import asyncio
import faulthandler
import gc
import json
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rota.host import ulimits
from rota.host.home import HOST_STATE, Home
from rota.host.tmpfiles import kept_from_cleaners, pin
from rota.model.errors import InputError, RotaError

log = logging.getLogger(__name__)

_ENOUGH_FILES = 65536
_SIGNAL_AGAIN_S = 2


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": record.created,
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _StopError(BaseException):
    """A signal to stop has come while no event loop was listening for it."""


@contextmanager
def running(home: Home, who: str) -> Iterator[None]:
    """A daemon's whole life. A fault ends it with a RotaError, which has the cause."""
    _prepare(home)

    def stop(number: int, _: object) -> None:
        # Python drops an exception that interrupts a finalizer, so the signal is sent again.
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(number))
        signal.alarm(_SIGNAL_AGAIN_S)
        raise _StopError(signal.Signals(number).name)

    for number in _stop_signals():
        signal.signal(number, stop)
    try:
        with _kept(home):
            yield
    except _StopError as name:
        signal.alarm(0)
        log.info("%s stops on %s", who, name)
    except RotaError:
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.strerror:
            where = f"{error.filename}: " * bool(error.filename)
            raise RotaError(f"{who} stops: {where}{error.strerror}") from None
        log.critical("%s has met an internal error", who, exc_info=error)
        raise RotaError(f"{who} stops on an internal error: {error!r}") from None


@contextmanager
def _kept(home: Home) -> Iterator[None]:
    """Keeps cleaners of temporary files off the folder, during a daemon's life and after."""
    with ExitStack() as held:
        held.enter_context(kept_from_cleaners(path := home.path.resolve()))
        if path.is_relative_to(HOST_STATE.resolve()):
            pin(path)
            held.callback(pin, path)
        yield


def on_stop_signal(action: Callable[[str], None]) -> None:
    """Has the running loop call the action, with the signal's name, when one asks for a stop."""
    for number in _stop_signals():
        asyncio.get_running_loop().add_signal_handler(number, action, number.name)


async def until_stop_signal(who: str) -> None:
    names = asyncio.Queue[str]()
    on_stop_signal(names.put_nowait)
    log.info("%s stops on %s", who, await names.get())


def _stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *[signal.SIGHUP] * (not under_nohup)]


def _prepare(home: Home) -> None:
    handler = logging.StreamHandler()
    if (style := os.environ.get("ROTA_LOG_FORMAT", "").strip().lower()) == "json":
        handler.setFormatter(_JsonLines())
    elif style not in ("", "text"):
        raise InputError(f"ROTA_LOG_FORMAT is {style[:20]!r}; make it text or json")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("rota").setLevel(logging.INFO)
    faulthandler.enable()  # for a crash in a driver's library
    os.umask(0o077)  # stored environments and logs hold secrets
    allow_many_files()
    # A limit that someone set for one job must not cut short the daemon that the job started.
    hard = ulimits.hard_limits()
    ulimits.set_soft_limits({name: hard[name] for name in ("as", "cpu", "data", "fsize")})
    home.create()
    tune_collector()
    sys.setswitchinterval(0.0005)  # or work in a thread would delay each step of a request


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))


def tune_collector() -> None:
    """Keeps collections of young objects short, and makes full ones rare.

    By default the collector would go over a large cluster's live objects again and again.
    """
    gc.freeze()
    gc.set_threshold(3000, 2, 2500)

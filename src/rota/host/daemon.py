"""What the server and the agent both do first."""

import gc
import json
import logging
import os
import resource
import sys

from rota.host import ulimits
from rota.host.home import Home
from rota.model.errors import InputError, RotaError

_ENOUGH_FILES = 65536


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


def prepare(home: Home) -> None:
    if sys.platform != "linux":
        raise RotaError("rota's server and agents run on Linux only")
    handler = logging.StreamHandler()
    if (style := os.environ.get("ROTA_LOG_FORMAT", "").strip().lower()) == "json":
        handler.setFormatter(_JsonLines())
    elif style not in ("", "text"):
        raise InputError(f"ROTA_LOG_FORMAT is {style[:20]!r}; make it text or json")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("rota").setLevel(logging.INFO)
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

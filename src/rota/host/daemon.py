"""What the server and the agent both do first."""

import gc
import logging
import os
import resource
import sys

from rota.host.home import Home
from rota.model.errors import RotaError

_ENOUGH_FILES = 65536


def prepare(home: Home) -> None:
    if sys.platform != "linux":
        raise RotaError("rota's server and agents run on Linux only")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("rota").setLevel(logging.INFO)
    os.umask(0o077)  # stored environments and logs hold secrets
    allow_many_files()
    home.create()
    tune_collector()


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))


def tune_collector() -> None:
    """By default it would go over a large cluster's live objects again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)

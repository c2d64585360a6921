"""A master that grows and shrinks a pool of workers with its backlog: one for every five items.

rota run --master -- python pool.py 30
"""

import os
import sys
import time
from contextlib import suppress
from glob import glob
from pathlib import Path

import rota

ITEMS_EACH, MOST_WORKERS = 5, 4
backlog = Path(f"backlog-{os.environ['ROTA_JOB_ID']}")


def work():
    while True:
        # Not `iterdir`, which fails once the master has removed the folder.
        items = map(Path, glob(f"{backlog}/*"))  # noqa: PTH207
        for item in sorted(items, key=lambda item: hash((item, os.getpid()))):
            with suppress(FileNotFoundError):  # another worker has done it meanwhile
                number = int(item.read_text())
                time.sleep(0.3)
                item.unlink()  # last, so that a worker can be stopped at any moment
                print(f"{number} squared is {number**2}")
        time.sleep(0.1)


def lead(items):
    with rota.Master() as master:
        if master.attempt == 1:
            backlog.mkdir()
            for number in range(items):
                (backlog / f"item-{number}").write_text(str(number))
        workers, size = {}, 0
        while left := len(list(backlog.iterdir())):
            wanted = min(MOST_WORKERS, -(-left // ITEMS_EACH))
            master.ask(max(0, wanted - len(workers)), cpus=1)
            while len(workers) > wanted:
                master.release(workers.popitem()[1])
            news = master.poll(timeout=0.2)
            for grant in news.grants:
                master.launch(grant, [sys.executable, __file__])
                workers[grant.id] = grant
            for done in news.completed:
                workers.pop(done.id, None)
            if size != len(workers):
                print(f"{left} items left, {(size := len(workers))} workers")
        backlog.rmdir()


if len(sys.argv) > 1:
    lead(int(sys.argv[1]))
else:
    work()

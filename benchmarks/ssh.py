"""How fast ssh connects to a task and copies files, over TLS on loopback.

Copies are also given as a share of the speed of `rota exec cat`, which uses the same channel.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from figures import report

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.live import Site, until
from tests.support.ssh import dev_job, run, with_openssh


def seconds(site, line):
    began = time.perf_counter()
    run(site, "sh", "-c", f"rm -f copy; {line}", env={"ROTA_HOME": str(site.home)})
    return time.perf_counter() - began


def measure(site, mebibytes):
    with_openssh(site, site.folder / "user")
    address, join = site.listen()
    site.daemon("agent", *join, "--name", "n", "--allow-root", "--container-runtime", "none")
    until(lambda: site.state_of("n") == "online")
    site.env |= {"ROTA_SERVER": address, "ROTA_TOKEN": site.token("--user", site.client.whoami())}
    site.rota("ssh", "--config", "--write")
    dev_job(site)
    (site.folder / "data").write_bytes(os.urandom(mebibytes << 20))
    there = f"dev.rota:{site.folder}"
    copies = {
        "exec": "rota exec dev -- cat data > copy",
        "scp_up": f"scp data {there}/copy",
        "scp_down": f"scp {there}/data copy",
        "rsync_up": f"rsync data {there}/copy",
        "rsync_down": f"rsync {there}/data copy",
    }
    figures = {"connect_s": median(seconds(site, "ssh dev.rota true") for _ in range(5))}
    speeds = {name: mebibytes / seconds(site, line) for name, line in copies.items()}
    figures |= {f"{name}_mib_per_s": each for name, each in speeds.items()}
    of_exec = speeds.pop("exec")
    return figures | {f"{name}_ratio_to_exec": each / of_exec for name, each in speeds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=500, help="the size of the file")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        report(measure(site, options.mib), options.json)

"""Network namespaces that a test makes for itself. Each ends with the process that holds it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.needs import require


class Network:
    def __init__(self, pid):
        self.pid = pid
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def ip(self, *words):
        subprocess.run([*self.prefix, "ip", *words], check=True)

    def wire_to(self, other):
        """This one becomes 192.0.2.1, and the other 192.0.2.2."""
        self.ip("link", "add", "wire", "type", "veth", "peer", "wire", "netns", str(other.pid))
        for network, address in ((self, "192.0.2.1/24"), (other, "192.0.2.2/24")):
            network.ip("address", "add", address, "dev", "wire")
            network.ip("link", "set", "wire", "up")

    def limit_rate(self, rate):
        """Of what it sends down its wire."""
        shaping = ["tbf", "rate", rate, "burst", "64kb", "latency", "400ms"]
        subprocess.run(
            [*self.prefix, "tc", "qdisc", "add", "dev", "wire", "root", *shaping], check=True
        )


@contextmanager
def private_network():
    can = (
        os.geteuid() == 0
        and shutil.which("ip")
        and subprocess.run(["unshare", "--net", "true"]).returncode == 0
    )
    require(can, "root and iproute2, to make a network namespace")
    holder = ["unshare", "--net", "sh", "-c", "ip link set lo up; echo ready; read forever"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield Network(process.pid)

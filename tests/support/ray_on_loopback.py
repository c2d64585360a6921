"""Keeps a test's Ray to loopback. The test also runs it in a network namespace of its own."""

import os
import sys

# Where Ray keeps to loopback, it starts no second node. Otherwise it finds its address by a route
# to a public host. So this `ray` allows a second node, and is told the address.
COMMAND = f"""#!{sys.executable}
from ray._private import ray_constants, services
from ray.scripts.scripts import main

services.node_ip_address_from_perspective = lambda *_: "127.0.0.1"
ray_constants.ENABLE_RAY_CLUSTER = True
main()
"""


def arrange(site):
    """The site's folder must be its HOME."""
    # With these, Ray keeps to loopback, reports no usage and asks no cloud's metadata service.
    site.write("ray_bootstrap_config.yaml", "provider: {type: local}")
    site.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    site.env["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9"  # it reports that it is disabled
    (own := site.folder / "for-ray").mkdir()
    # Ray fails on AMD's binding where the driver is missing, and rota's own tests install that.
    (own / "amdsmi.py").write_text("raise ImportError")
    (own / "ray").write_text(COMMAND)
    (own / "ray").chmod(0o755)
    site.env |= {"PYTHONPATH": str(own), "PATH": f"{own}{os.pathsep}{site.env['PATH']}"}

"""The manual's steps take a lab from a release to the present code, while a job runs."""

import re
import shlex
from contextlib import closing

from tests.compatibility.release import OldSite
from tests.support.live import Site, gate, until
from tests.support.needs import PROJECT


def test_the_page_on_upgrading_can_be_followed(release, tmp_path):
    """The test stands in for pip, by changing the code that is run, and for systemd."""
    page = (PROJECT / "docs/upgrading.md").read_text()
    with closing(OldSite(tmp_path, (release / "commit").read_text().strip())) as lab:
        agent = ("agent", "--name", "gpu1", "--gpus", "1", "--work-dir", lab.folder)
        services = {"rota-server": lab.server()}
        services["rota-agent"] = lab.daemon("agent", *agent)
        until(lambda: lab.state_of("gpu1") == "online")
        job = lab.submit("-g", "1", "sh", "-c", f"echo before; {gate('go')}; echo after")
        next(lab.client.logs(job, follow=True))
        agents_shown = []
        for line in re.findall(r"^\w+\$ (?:sudo )?(?:ROTA_HOME=\S+ )?([^#\n]*)", page, re.M):
            program, *words = shlex.split(line)
            if program.endswith("pip"):
                lab.env["PYTHONPATH"] = ""
            elif program == "systemctl":
                services[words[-1]].terminate()
                services[words[-1]].wait()
                until(lambda: words[-1] == "rota-server" or lab.state_of("gpu1") == "unknown")  # noqa: B023
                is_server = words[-1] == "rota-server"
                services[words[-1]] = lab.server() if is_server else lab.daemon("agent", *agent)
                until(lambda: lab.state_of("gpu1") == "online")
            else:
                Site.rota(lab, *words)  # whichever code is installed by now
                agents_shown += [lab.client.nodes()[0].version] * (words == ["nodes"])
        assert not any(lab.ran_old_code(each.pid) for each in services.values())
        assert agents_shown[0] != agents_shown[-1]
        lab.write("go", "")
        assert lab.output(job) == "before\nafter\n"
        assert (lab.folder / "before-upgrade.tar.gz").exists()

"""The manual's steps take a lab from a release to the present code, while its jobs run."""

import re
import shlex
import shutil
import time
from contextlib import closing

from tests.compatibility.release import OldSite
from tests.support.live import Site, gate, until, words_in
from tests.support.needs import PROJECT

QUEUES = "server: {node_unknown_after: 3s, node_lost_after: 6s}"


def follow_the_page(lab, restart):
    """The test stands in for pip, by changing the code that is run, and for systemd."""
    page = (PROJECT / "docs/guides/upgrading.md").read_text()
    for line in re.findall(r"^\w+\$ (?:sudo )?(?:ROTA_HOME=\S+ )?([^#\n]*)", page, re.M):
        program, *words = shlex.split(line)
        if program.endswith("pip"):
            lab.env["PYTHONPATH"] = ""
            shutil.rmtree(lab.source, ignore_errors=True)
        elif program == "systemctl":
            restart(words[-1])
        else:
            yield words, Site.rota(lab, *words).stdout  # whichever code is installed by now


def test_the_page_on_upgrading_can_be_followed(release, tmp_path):
    with closing(OldSite(tmp_path, (release / "commit").read_text().strip())) as lab:
        agent = ("agent", "--name", "gpu1", "--cpus", "4", "--gpus", "1", "--work-dir", lab.folder)
        services = {"rota-server": lab.server("--config", lab.write("q.yaml", QUEUES))}
        services["rota-agent"] = lab.daemon("agent", *agent)
        until(lambda: lab.state_of("gpu1") == "online")
        script = f"echo before | tee -a begun; {gate('go')}; echo after; exit 5"
        kept, early, late = (lab.submit("sh", "-c", script) for _ in range(3))
        has_steps = (lab.source / "rota/agent/steps.py").exists()
        step = has_steps and lab.start(
            "exec", kept, "--", "sh", "-c", script.replace("'go'", "'on'")
        )
        words_in(lab.folder / "begun", 3 + has_steps)

        def restart(service):
            services[service].terminate()
            services[service].wait()
            if service == "rota-agent":
                services[service] = lab.daemon("agent", *agent)
                until(lambda: lab.state_of("gpu1") == "online")
                return
            services[service], began = lab.server(), time.monotonic()
            until(lambda: "upgrade" in lab.client.nodes()[0].reason)
            lab.client.cancel(early)
            until(lambda: time.monotonic() > began + 8)  # when it would have been lost
            assert lab.client.status(kept).state == "running"

        shown = [said for words, said in follow_the_page(lab, restart) if words == ["nodes"]]
        assert ["upgrade" in each for each in shown] == [True, False]
        other = lab.constants({"rota.model.protocol.VERSION": 1000})
        refusal = Site.rota(lab, "agent", "--name", "gpu2", env=other, code=1).stderr
        assert "install that here, and restart the agent" in refusal
        assert not any(lab.ran_old_code(each.pid) for each in services.values())
        assert (lab.folder / "before-upgrade.tar.gz").exists()

        refusal = Site.rota(lab, "update", kept, "--time", "1h", code=1).stderr
        assert "before the last upgrade" in refusal
        lab.client.cancel(late)
        for job in (early, late):
            assert lab.client.wait(job, timeout=45).state == "cancelled"
        if step:
            lab.write("on", "")
            assert (step.communicate(timeout=45)[0], step.returncode) == ("before\nafter\n", 5)
        lab.write("go", "")
        assert lab.client.wait(kept, timeout=45).exit_code == 5
        assert lab.output(kept) == "before\nafter\n"
        assert lab.client.status(kept).tasks[0].attempt == 1

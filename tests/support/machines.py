"""Follows a page whose commands are typed on several machines, each of which is a folder.

System paths lead into that folder. `sudo` only runs its command, and `systemctl` only records it.
The test then starts or stops the unit's daemon itself.
"""

import getpass
import re
import shlex
import socket
import sys
from contextlib import ExitStack, closing

from tests.support import manual
from tests.support.live import Site, until

_SYSTEM_PATH = re.compile(r"(?<=[ =])/(?=(etc|opt|run|usr|var)/)")
_RECORDED = ("apt-get", "systemctl", "useradd", "runuser")
_ROTA = """\
#!{python}
import sys
from pathlib import Path
from rota.cli.main import main

if sys.argv[1] == "service":
    from rota.cli.admin import service
    from rota.host import units

    for name, path in list(vars(units).items()):
        if isinstance(path, Path):
            setattr(units, name, Path("{root}" + str(path)))
    service._check_machine = lambda: None
main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Machine(Site):
    def __init__(self, folder):
        super().__init__(folder)
        self.units, self.recorded, self.needs_a_shell = {}, [], False
        self.stand_ins = folder.with_name(f"{folder.name}-stand-ins")
        for each in (self.stand_ins, "etc/systemd/system", "run/rota", "usr/local/bin"):
            (folder / each).mkdir(parents=True)
        self.env |= {
            "HOME": str(folder),
            "BROWSER": "true",
            "PATH": f"{self.stand_ins}:{self.env['PATH']}",
            "ROTA_MACHINE_SOCKET": f"{folder}/run/rota/rota.sock",
            "ROTA_MACHINE_SETTINGS": f"{folder}/etc/rota/client.yaml",
        }
        self.stand_in("rota", _ROTA.format(python=sys.executable, root=folder))
        self.stand_in("sudo", '#!/bin/sh\nexec env "$@"\n')
        for program in _RECORDED:
            self.stand_in(program, f'#!/bin/sh\necho {program} "$@" >> {folder}/recorded\n')
        self.write("recorded", "")
        self.write("variables", "")

    def stand_in(self, name, text):
        (self.stand_ins / name).write_text(text)
        (self.stand_ins / name).chmod(0o755)

    def type(self, line, expected=""):
        """Gives the line's output, which must match. Variables that it sets last."""
        line = _SYSTEM_PATH.sub(f"{self.folder}/", line)
        if line.endswith("&"):
            self.daemon("typed", *shlex.split(line)[1:-1])
            log = self.folder / "typed.log"
            return until(lambda: re.search(expected, text := log.read_text()) and [text])[0]
        if re.fullmatch(r"rota (?!service)[^$|>;&]*", line) and not self.needs_a_shell:
            done = self.rota(*shlex.split(line, comments=True)[1:])  # quicker than a shell
            output = done.stdout + done.stderr
        else:
            script = f"exec 2>&1; set -ae; . ./variables; {line}\nexport -p > variables"
            shell = self.start(prefix=["bash", "-c", script])
            output, _ = shell.communicate(timeout=600)
            assert shell.returncode == 0, f"{line} failed:\n{output}"
        assert re.search(expected, output), f"{line} printed:\n{output}"
        for call in (self.folder / "recorded").read_text().splitlines()[len(self.recorded) :]:
            self.recorded.append(call)
            if call.startswith("systemctl"):
                self._act_as_systemd(call.split()[1], call.split()[-1].removesuffix(".service"))
        return output

    def _act_as_systemd(self, verb, unit):
        text = (self.folder / f"etc/systemd/system/{unit}.service").read_text()
        if verb in ("stop", "restart", "disable") and unit in self.units:
            self.units[unit].terminate()
            self.units.pop(unit).wait()
        if verb in ("start", "restart"):
            words = shlex.split(re.search("ExecStart=.* -m rota (.*)", text)[1])
            words = [word for word in words if word != "--fence-gpus"]  # left to `make test-vm`
            env = {"ROTA_HOME": re.search("ROTA_HOME=(.*)", text)[1]}
            self.units[unit] = self.daemon(unit, *words, env=env)


class Machines(ExitStack):
    """A line is typed on the machine that its prompt names, or else on `head`."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._machines, self._printed = folder, {}, ""

    def __getitem__(self, name):
        if name not in self._machines:
            self._machines[name] = self.enter_context(closing(Machine(self._folder / name)))
        return self._machines[name]

    def follow(self, text, replacements=(), settle=lambda line: None):
        """`u1` is whoever runs the test. `settle` waits as a person would, after each line."""
        for written, here in {**dict(replacements), " u1": f" {getpass.getuser()}"}.items():
            text = text.replace(written, here)
        assert "0.0.0.0" not in text
        for block in manual.blocks(text):
            if file := re.match(r"# (\S+)\n", block):
                self["head"].write(file[1], block)
            for name, line, shown in manual.typed(block):
                if pasted := re.search(r"(rota-\w+-)\.\.\.", line):
                    line = line.replace(
                        pasted[0], re.findall(rf"{pasted[1]}\S+", self._printed)[-1]
                    )
                expected = manual.pattern(re.sub("  +", "...", shown))
                self._printed += self[name or "head"].type(line, expected)
                settle(line)

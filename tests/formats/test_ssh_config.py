"""rota's block in ~/.ssh/config, as OpenSSH itself reads it."""

import codecs
import json
import os
import shutil
import subprocess
import sys

import pytest

from rota.client import ssh_config
from rota.model.errors import InputError
from tests.support.needs import require

USERS = "# Jürgen's\nUser ada\n\nHost *\n  ProxyJump gate\n  StrictHostKeyChecking yes\n  ForwardAgent yes"


@pytest.fixture
def config(tmp_path, monkeypatch):
    require(shutil.which("ssh"), "OpenSSH's client")
    for name in ssh_config.CARRIED:
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "config"


def as_read(config, host):
    lines = subprocess.check_output(["ssh", "-TG", "-F", config, host], text=True).splitlines()
    return [line.split(" ", 1) for line in lines]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_the_users_settings_stay_as_they_were(config, ending, encoding):
    config.write_text(USERS)
    before, text = as_read(config, "elsewhere"), USERS.replace("\n", ending)
    config.write_bytes(text.encode(encoding))
    assert [ssh_config.install(config), ssh_config.install(config)] == [True, False]
    whole = ssh_config.block().replace("\n", ending) + text
    assert config.read_bytes() == whole.encode("latin-1" if encoding == "latin-1" else "utf-8")
    assert as_read(config, "elsewhere") == before
    ours = dict(as_read(config, "dev.rota"))
    assert "proxyjump" not in ours
    assert (ours["stricthostkeychecking"], ours["forwardagent"]) == ("false", "yes")


def test_an_old_block_is_replaced_wherever_it_is(config, monkeypatch):
    monkeypatch.setenv("ROTA_SERVER", "old:1")
    config.write_bytes(
        codecs.BOM_UTF8 + f"Host a\n  Port 1\n{ssh_config.block()}User ada\n".encode()
    )
    monkeypatch.setenv("ROTA_SERVER", "new:1")
    ssh_config.install(config)
    assert "old:1" not in config.read_text()
    assert config.read_text().count("ProxyCommand") == 1
    assert (dict(as_read(config, "a"))["port"], dict(as_read(config, "b"))["user"]) == ("1", "ada")


def test_a_link_stays_a_link_and_a_new_file_is_private(config, tmp_path):
    (real := tmp_path / "dotfile").write_text(USERS)
    real.chmod(0o640)
    config.symlink_to("dotfile")
    ssh_config.install(config)
    assert config.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == (ssh_config.block() + USERS, 0o640)
    ssh_config.install(new := tmp_path / ".ssh/config")
    assert [each.stat().st_mode & 0o777 for each in (new.parent, new)] == [0o700, 0o600]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"# rota: begin\nHost a\n", "without the other"),
        (b"a\0b", "not a text"),
        (b"#" * 2**21, "larger"),
    ],
    ids=["half a block", "binary", "huge"],
)
def test_a_file_that_cannot_be_kept_whole_is_left_alone(config, data, problem):
    config.write_bytes(data)
    with pytest.raises(InputError, match=problem):
        ssh_config.install(config)
    assert config.read_bytes() == data


def test_paths_and_host_names_reach_rota_as_text(config, tmp_path, monkeypatch):
    """A stand-in for Python notes its arguments. Other hosts get a proxy that does nothing."""
    seen, python = tmp_path / "seen", tmp_path / "my 'python' 100%"
    script = f"import json, sys; json.dump(sys.argv[1:], open({str(seen)!r}, 'w'))"
    python.write_text(f"#!{sys.executable}\n{script}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("ROTA_HOME", home := f'{tmp_path}/a "b" $c %h #d')
    config.write_text("ProxyCommand true\n")
    ssh_config.install(config)

    def given(host):
        seen.unlink(missing_ok=True)
        subprocess.run(["ssh", "-F", config, host], cwd=tmp_path, capture_output=True)
        return json.loads(seen.read_text())[-3:] if seen.exists() else None

    assert given("Dev.3.rota") == [f"--with=ROTA_HOME={home}", "--", "Dev.3.rota"]
    for host in ("a'>ran'.rota", "$(>ran).rota", "`>ran`.rota", "a;>ran;.rota", "*.rota"):
        assert (given(host) or [host])[-1] == host
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("ROTA_SERVER", "a\nLocalCommand b")
    with pytest.raises(InputError, match="cannot hold"):
        ssh_config.block()


def test_on_windows_words_are_in_double_quotes(config, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "executable", "C:/Program Files/Python/python.exe")
    assert ssh_config.proxy_command(["--with=A=C:\\b c\\"], "%n") == (
        'ProxyCommand "C:/Program Files/Python/python.exe" -P -m rota ssh --stdio'
        ' "--with=A=C:\\b c\\\\" "%n"'
    )


def test_root_leaves_a_users_file_theirs(tmp_path):
    require(os.geteuid() == 0, "root, to write another user's file")
    (path := tmp_path / "config").touch(0o600)
    os.chown(path, 4242, 4243)
    assert ssh_config.install(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (4242, 4243)

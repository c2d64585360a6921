"""What passes between machines that differ: folders, signals, snapshots and results."""

import io
import signal
import tarfile

import pytest

from rota.client.fetch import own_name, unpack_results
from rota.formats.signals import signal_number
from rota.formats.snapshot import from_windows
from rota.host import folders
from rota.model.submitter import Folder


def test_signals_have_linuxs_numbers():
    named = signal.Signals.__members__
    assert {name: signal_number(name) for name in named} == named


@pytest.mark.parametrize(
    ("kind", "inode", "disk", "is_shared"),
    [
        ("ext4", "own", "own", True),
        ("ext4", "own", "other", False),  # the tops of two disks have the same number
        ("ext4", "own", None, True),  # this machine serves it
        ("nfs4", "own", "other", True),  # the submitter's does
        ("nfs4", "1", None, False),
        ("fuse.sshfs", "fuse.sshfs", None, True),
        ("ext4", None, None, False),
    ],
)
def test_which_folders_are_shared(tmp_path, monkeypatch, kind, inode, disk, is_shared):
    (mounts := tmp_path / "mounts").write_text("disk / ext4 rw\n")
    monkeypatch.setattr(folders, "_MOUNTS", mounts)
    own = folders.described(str(tmp_path))
    mounts.write_text(f"disk / {kind} rw\n")
    folders._described.cache_clear()
    theirs = Folder(
        own.path, own.inode if inode == "own" else inode, own.disk if disk == "own" else disk
    )
    assert folders.is_here(theirs) == is_shared


@pytest.mark.parametrize(
    ("name", "saved", "sent", "is_program"),
    [
        ("go", b"\xef\xbb\xbf#!/bin/sh\r\nls\r\n", b"#!/bin/sh\nls\n", True),
        ("lib/GO.SH", b"ls\r\n", b"ls\n", True),
        ("install.sh", b"#!/bin/sh\n\0\r\n", b"#!/bin/sh\n\0\r\n", True),
        ("tool", b"\x7fELF\r\n", b"\x7fELF\r\n", True),
        ("data.csv", b"\xef\xbb\xbfa,b\r\n", b"\xef\xbb\xbfa,b\r\n", False),
    ],
)
def test_only_scripts_from_windows_are_changed(name, saved, sent, is_program):
    assert from_windows(name, saved) == (sent, is_program)


def test_names_that_windows_would_misread_are_escaped():
    names = {
        "..\\..\\x": "..%5C..%5Cx",
        "C:x": "C%3Ax",
        "a.": "a%2E",
        ".. ": "..%20",
        "NUL": "%4EUL",
        "aux.txt": "%61ux.txt",
        "com1 .log": "%63om1 .log",
        "\udcff?": "%FF%3F",
        "auxiliary é.txt": "auxiliary é.txt",
    }
    assert {name: own_name(name, on_windows=True) for name in names} == names


def archive(*members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, 2 * (kind == tarfile.REGTYPE)
            tar.addfile(member, io.BytesIO(b"hi"))
    return io.BytesIO(packed.getvalue())


@pytest.mark.parametrize(
    "members",
    [
        [("../x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, ".."), ("a/x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, ".."), ("A/x", tarfile.SYMTYPE, "y")],
        [("x", tarfile.LNKTYPE, "../kept")],
        [("x", tarfile.FIFOTYPE, "")],
    ],
)
def test_no_result_leaves_the_folder(tmp_path, members):
    (folder := tmp_path / "project").mkdir()
    with pytest.raises(tarfile.TarError, match="no plain file"):
        unpack_results(archive(("fine", tarfile.REGTYPE, ""), *members), folder, "1")
    assert [*tmp_path.rglob("*")] == [folder]


def test_a_hard_link_comes_as_a_copy(tmp_path):
    got = unpack_results(
        archive(("a", tarfile.REGTYPE, ""), ("b/c", tarfile.LNKTYPE, "a")), tmp_path, "1"
    )
    assert [each.read_text() for each in got] == ["hi", "hi"]

import io
import os
import tarfile

import pytest

from rota.formats import snapshot
from rota.model.errors import InputError


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def test_ignore_files_count_at_every_level_and_the_same_files_give_the_same_bytes(tmp_path):
    files = {
        ".git/info/exclude": "local\n",
        ".gitignore": "\ufeff*.log\r\n/app/build/\r\n",
        "app/.gitignore": "!keep.log\ndata/\n",
        **dict.fromkeys(
            [
                "app/a.py",
                "app/x.log",
                "app/keep.log",
                "app/local",
                "app/build/o",
                "app/sub/data/d",
                "app/sub/b.py",
            ],
            "text",
        ),
    }
    write(tmp_path / "repo", files)
    app = tmp_path / "repo/app"
    (app / "link").symlink_to("/datasets")
    os.mkfifo(app / "pipe")
    packed = snapshot.pack(app)
    os.utime(app / "a.py", (0, 0))
    assert snapshot.pack(app) == packed
    (out := tmp_path / "out").mkdir()
    snapshot.unpack(io.BytesIO(packed), out)
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == [
        ".gitignore",
        "a.py",
        "keep.log",
        "link",
        "sub",
        "sub/b.py",
    ]
    assert str((out / "link").readlink()) == "/datasets"


def test_a_folder_that_is_too_large_is_refused_with_its_largest_files(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(snapshot.MAX_UNPACKED_BYTES + 1)
    with pytest.raises(InputError, match=r"The largest: weights\.bin"):
        snapshot.pack(tmp_path)


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("{outside}/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/escaped", tarfile.SYMTYPE, "x")],
        [("hard", tarfile.LNKTYPE, "/etc/passwd")],
        [("device", tarfile.CHRTYPE, "")],
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.format(outside=tmp_path))
            member.type, member.linkname = kind, target.format(outside=tmp_path)
            archive.addfile(member)
    (inside := tmp_path / "inside").mkdir()
    with pytest.raises((InputError, FileExistsError)):
        snapshot.unpack(io.BytesIO(packed.getvalue()), inside)
    assert list(tmp_path.iterdir()) == [inside]

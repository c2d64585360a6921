"""The options of pyxis, and a batch script that runs in an image."""

import os
import shutil
from pathlib import Path

import pytest

from rota.model.errors import InputError
from rota.model.role_spec import Mount
from rota.slurm.parse import options
from rota.slurm.parse.command_line import parse
from rota.slurm.translate.container import container_of
from tests.support.images import APPTAINER, make_root
from tests.support.needs import require

DIGEST = "sha256:" + "a" * 64


def read(*words):
    return container_of(parse(words, options.SRUN)[0])


@pytest.mark.parametrize(
    ("written", "image"),
    [
        ("nvcr.io#nvidia/pytorch:24.01-py3", "docker://nvcr.io/nvidia/pytorch:24.01-py3"),
        ("nvcr.io/nvidia/pytorch:24.01", "docker://nvcr.io/nvidia/pytorch:24.01"),
        ("docker://me@lab.example:5000#a/b", "docker://lab.example:5000/a/b"),
        (f"ubuntu@{DIGEST}", f"docker://ubuntu@{DIGEST}"),
        (" ubuntu:22.04 ", "docker://ubuntu:22.04"),
        ("/images/a+b.sqsh", "/images/a+b.sqsh"),
        ("./root/", str(Path("root").absolute())),
        ("near.sqsh", str(Path("near.sqsh").absolute())),
    ],
)
def test_an_image_is_read_as_pyxis_writes_it(written, image):
    assert read("--container-image", written).image == image


def test_mounts_add_up_and_variables_stand_for_options(monkeypatch):
    monkeypatch.setenv("PYXIS_CONTAINER_IMAGE", "ubuntu")
    monkeypatch.setenv("PYXIS_CONTAINER_WORKDIR", "/no")
    found = read("--container-mounts=/a,/b/:/c:ro+rprivate,", "--container-mounts=./d:/e")
    here = str(Path("d").absolute())
    assert found.mounts == (Mount("/a", "/a"), Mount("/b", "/c", True), Mount(here, "/e"))
    assert read("--container-workdir=/w")[::2] == ("docker://ubuntu", "/w")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--container-image=nvcr.io", "begins a comment"),
        ("--container-image=dockerd://a", "is no image"),
        ("--container-image=", "is no image"),
        ("--container-mounts=data:/data", "no mount of a path"),
        ("--container-mounts=/a:/b:x-detach", "no flag"),
        ("--container-workdir=here", "not a full path"),
    ],
)
def test_what_cannot_be_honoured_is_refused(option, message):
    with pytest.raises(InputError, match=message):
        read("--container-image=a", option)


def test_a_script_runs_in_its_image_on_a_node_that_can_run_it(slurm):
    require(APPTAINER and shutil.which("busybox") and not os.geteuid(), "root, Apptainer, busybox")
    make_root(slurm.folder / "root", "inside")
    slurm.write("file", "mounted\n")
    slurm.server()
    slurm.agent("bare", "--cpus", "8", "--container-runtime", "none")
    late = "sbatch -H --wrap 'srun --container-image=$I --container-mounts=/etc true'"
    assert "no node has a container runtime" in slurm.sh(late, code=1).stderr
    slurm.agent("runs", "--cpus", "1", "--gpus", "1", "--container-runtime", APPTAINER)
    assert "no node lets a container mount '/etc'" in slurm.sh(late, code=1).stderr
    script = """#!/bin/sh
#SBATCH --container-image ./root --container-mounts ./file:/opt/file:ro
#SBATCH --container-workdir /opt --gpus 1 -o out
cat /mark file
echo $SLURM_JOB_NODELIST $SLURM_JOB_GPUS $SLURM_CPUS_ON_NODE > $SLURM_TMPDIR/a; cat $SLURM_TMPDIR/a
exit 3
"""
    slurm.sh(f"sbatch -W {slurm.write('job.sh', script)}", code=3)
    assert (slurm.folder / "out").read_text() == "inside\nmounted\nruns 0 1\n"
    both = "sh -c 'echo $SLURM_NODELIST; srun cat ../mark'"
    done = slurm.sh(f"salloc --container-image ./root --container-workdir /opt {both}")
    assert done.stdout == "runs\ninside\n"

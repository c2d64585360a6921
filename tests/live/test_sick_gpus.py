"""Cards that fail, with stand-ins for the driver's libraries and real processes."""

import os
import sys

import pytest

from tests.support.live import cards_in, gate, is_alive, offered, until, uuids, words_in

CHECKS = "rota.agent.machine.gpus.checks"


def start(site, count=2, constants=None, cards=None):
    cards = cards or uuids(count)
    site.server()
    env = cards_in(site, cards) | site.constants(constants or {})
    site.agent("n", "--cpus", "16", env=env)
    return cards


def told(site, kind, *options):
    return [each["text"] for each in site.json("events", *options) if each["kind"] == kind]


def contexts(site, card):
    return (site.folder / f"{card}.contexts").read_text().split()


def gpus_tried(site, job):
    return [each.gpus for task in site.client.status(job).tasks for each in task.attempts]


@pytest.mark.parametrize(
    ("file", "number", "words"),
    [
        (
            "{0}.cuda_error",
            "214",
            "cuCtxCreate gave error 214, uncorrectable ECC error encountered",
        ),
        ("{0}.cuda_error", "9999", "cuCtxCreate gave error 9999, unknown"),
        ("{0}.corrupts", "4", "data that was copied to it came back changed"),
    ],
)
def test_a_card_that_fails_its_check_is_never_offered_and_comes_back(site, file, number, words):
    cards = uuids(2)
    site.write(file.format(*cards), number)
    start(site, cards=cards, constants={f"{CHECKS}._WHILE_FAILING_S": 0})
    assert [why for *_, why in offered(site)] == [f"unhealthy (it fails its check: {words})", None]
    job = site.shell("true", gpus=2)
    assert words in site.client.status(job).reason
    site.write(file.format(*cards), "0")
    assert site.client.wait(job).state == "succeeded"
    assert told(site, "gpu-changed") == [
        f"GPU 0 of n is unhealthy (it fails its check: {words})",
        "GPU 0 of n is back in service",
    ]


def test_cards_wait_for_fabric_manager(site):
    cards = uuids(2)
    site.write("driver.cuda_error", "802")
    site.write(f"{cards[0]}.fabric", "1")
    start(site, cards=cards, constants={f"{CHECKS}._WHILE_FAILING_S": 0})
    assert "Fabric Manager" in offered(site)[0][2]
    assert "system not yet initialized" in offered(site)[1][2]
    job = site.shell("true", gpus=2)
    site.write("driver.cuda_error", "0")
    assert site.client.wait(job).state == "succeeded"
    assert gpus_tried(site, job) == [[0, 1]]


def test_after_a_driver_upgrade_the_first_failures_are_retried_free_and_no_more_follow(site):
    start(
        site,
        constants={
            f"{CHECKS}._WHILE_FAILING_S": 0,
            "rota.agent.daemon.gpu_faults._FIRST_WAIT_S": 30,
        },
    )
    site.write("driver.cuda_error", "803")
    jobs = [site.shell("exit $(cat driver.cuda_error)", gpus=1) for _ in range(6)]
    until(lambda: all("unsupported display driver" in (why or "") for *_, why in offered(site)))
    site.write("driver.cuda_error", "0")
    assert {site.client.wait(job).state for job in jobs} == {"succeeded"}
    attempts = [each for job in jobs for each in site.client.status(job).tasks[0].attempts]
    assert sorted(each.cause for each in attempts) == ["exited"] * 6 + ["gpu_fault"] * 2
    assert "fails its check" in attempts[0].message
    assert told(site, "job-restarted", "--job", jobs[0])[0].endswith("a GPU of n has failed")


def test_idle_cards_are_checked_now_and_then_and_busy_ones_never(site):
    cards = start(site, 3, {f"{CHECKS}._EVERY_S": 0})
    site.write(f"{cards[2]}.pid", str(os.getpid()))
    until(lambda: offered(site)[2][2])
    job = site.shell("echo $CUDA_VISIBLE_DEVICES > busy; sleep 600", gpus=0.5)
    [busy] = map(int, words_in(site.folder / "busy"))
    before = [len(contexts(site, card)) for card in cards]
    until(lambda: len(contexts(site, cards[1 - busy])) > before[1 - busy] + 2)
    assert [len(contexts(site, cards[at])) for at in (busy, 2)] == [before[busy], before[2]]
    assert site.client.status(job).state == "running"


def test_a_check_gives_way_to_a_launch_and_is_not_taken_for_an_outsider(site):
    [card] = start(site, 1, {f"{CHECKS}._EVERY_S": 0})
    site.write(f"{card}.hangs", "1")
    until(lambda: is_alive(pid := contexts(site, card)[-1]) and site.write(f"{card}.pid", pid))
    probe = until(lambda: is_alive(pid := contexts(site, card)[-1]) and pid)
    job = site.shell(f"echo $ROTA_ATTEMPT > began; {gate('go')}", gpus=1)
    assert words_in(site.folder / "began") == ["1"]
    until(lambda: not is_alive(probe))
    site.write(f"{card}.hangs", "0")
    (site.folder / "go").touch()
    assert site.client.wait(job).state == "succeeded"


def test_a_check_that_hangs_withholds_the_card(site):
    [card] = start(
        site,
        1,
        {f"{CHECKS}._EVERY_S": 0, f"{CHECKS}.PATIENCE_S": 2, f"{CHECKS}._WHILE_FAILING_S": 0},
    )
    site.write(f"{card}.hangs", "1")
    until(lambda: offered(site)[0][2] == "unhealthy (it fails its check: it did not answer in 2s)")
    site.write(f"{card}.hangs", "0")
    until(lambda: offered(site)[0][2] is None)


def test_a_card_whose_check_cannot_be_started_is_withheld_until_it_has_passed(site):
    python = site.folder / "python"
    start(site, 1, {f"{CHECKS}._PYTHON": str(python), f"{CHECKS}._WHILE_FAILING_S": 0})
    why = "waiting for its check, which cannot be started (No such file or directory)"
    assert offered(site)[0][2] == why
    job = site.shell("true", gpus=1)
    assert why in site.client.status(job).reason
    python.symlink_to(sys.executable)
    assert site.client.wait(job).state == "succeeded"
    assert (site.folder / "n.log").read_text().count("the check of GPU 0 cannot be started") == 1


def test_a_missing_library_withholds_a_card_only_if_it_was_there_before(site):
    cards, often = uuids(1), site.constants({f"{CHECKS}._EVERY_S": 0})
    site.server()
    site.agent("n", env=(env := cards_in(site, cards)) | often)
    site.write("libcuda.new", "")
    (site.folder / "libcuda.new").replace(site.folder / "libcuda.so.1")
    until(lambda: "libcuda.so.1" in (offered(site)[0][2] or ""))
    site.agent("other", env=env | often)
    assert site.output(site.shell("echo $ROTA_NODE", gpus=1)) == "other\n"


@pytest.mark.parametrize(("xid", "causes"), [(79, ["gpu_fault", "exited"]), (31, ["exited"])])
def test_an_xid_names_the_job_that_it_hit(site, xid, causes):
    cards = start(site)
    bystander = site.shell("sleep 600", gpus=1)
    [free] = {0, 1} - {*gpus_tried(site, bystander)[0]}
    job = site.shell(f"[ $ROTA_ATTEMPT = 2 ] || ! echo {xid} > {cards[free]}.xid", gpus=1)
    site.client.wait(job)
    assert [each.cause for each in site.client.status(job).tasks[0].attempts] == causes
    [event] = (each for each in site.json("events") if each["kind"] == "gpu-error")
    assert (event["job"], event["node"]) == (job, "n")
    assert f"was hit by Xid {xid} (" in event["text"]
    assert f"Xid {xid}" in site.rota("nodes", "n").stdout


def test_doctor_tests_each_idle_card(site):
    env = cards_in(site, cards := uuids(3))
    site.write(f"{cards[1]}.cuda_error", "214")
    site.write(f"{cards[2]}.pid", str(os.getpid()))
    rows = site.rota("doctor", "--gpus", env=env, code=1).stdout.splitlines()
    by_gpu = {line.split()[2]: line for line in rows if line.split()[1] == "GPU"}
    assert [by_gpu[at].split()[0] for at in "012"] == ["ok", "problem", "note"]
    assert "uncorrectable ECC" in by_gpu["1"]
    assert not (site.folder / f"{cards[2]}.contexts").exists()


def test_a_card_that_fails_only_one_script_eats_none_of_its_array(site):
    start(site, 8)
    script = '[ "$CUDA_VISIBLE_DEVICES" != 0 ] && sleep 1'
    job = site.shell(script, gpus=1, array="0-39")
    assert site.client.wait(job).counts["succeeded"] == 40
    assert gpus_tried(site, job).count([0]) == 3
    assert "keeps off GPU 0 of n" in told(site, "gpu-avoided")[0]
    assert not any(why for *_, why in offered(site))
    assert site.rota("nodes", "n").stdout.count(f"exited with code 1 (job {job} of") == 3


def test_one_gpu_is_drained_and_resumed_and_stays_so_over_restarts(site):
    cards = start(site)
    said = site.rota("node", "drain", "n", "--gpu", "1", "--reason", "overheats").stderr
    assert "GPU 1 of n is drained (overheats)" in said
    assert "it has 0 and 1" in site.rota("node", "drain", "n", "--gpu", "0,2", code=2).stderr
    assert (
        "whole nodes" in site.rota("node", "drain", "n", "--gpu", "0", "--at", "2h", code=2).stderr
    )
    for process in [*site.processes.values()]:
        site.kill(process)
    # After a reboot, the driver counts the cards the other way round.
    start(site, cards=cards[::-1])
    assert offered(site) == [(0, cards[1], "drained (overheats)"), (1, cards[0], None)]
    job = site.shell("true", gpus=2)
    assert "GPU 0 of n is in service" in site.rota("node", "resume", "n", "--gpu", "0").stderr
    assert site.client.wait(job).state == "succeeded"


def test_frameworks_are_told_of_a_share_unless_the_user_has_told_them(site):
    start(site, 1)
    show = "echo $PYTORCH_ALLOC_CONF/$XLA_PYTHON_CLIENT_MEM_FRACTION/$TF_FORCE_GPU_ALLOW_GROWTH"
    assert (
        site.output(site.shell(show, gpus=0.25)) == "per_process_memory_fraction:0.25/0.25/true\n"
    )
    assert site.output(site.shell(show, gpus=1)) == "//\n"
    own = {"XLA_CLIENT_MEM_FRACTION": "0.2", "PYTORCH_ALLOC_CONF": "backend:native"}
    assert (
        site.output(site.shell(show, gpus=0.25, env=own))
        == "backend:native,per_process_memory_fraction:0.25//true\n"
    )
    older = {"PYTORCH_CUDA_ALLOC_CONF": "backend:native"}
    assert (
        "does not keep to its share" in site.rota("submit", "-g", "0.5", "true", env=older).stderr
    )


def test_a_task_far_past_its_share_is_stopped_once_others_are_on_the_card(site):
    [card] = start(site, 1)

    def taking(mib):
        return site.shell(f"sleep 600 & echo $! {mib} >> {card}.pid; wait", gpus=0.25)

    def peak_gib(job):
        used = site.client.status(job).used
        return used and used.peak_gpu_mem_bytes and used.peak_gpu_mem_bytes / 2**30

    greedy = taking(50 * 1024)
    until(
        lambda: (used := site.client.status(greedy).tasks[0].attempts[0].used) and used.series[2:]
    )
    assert (site.client.status(greedy).state, peak_gib(greedy)) == ("running", 50)
    modest = taking(21 * 1024)
    ended = site.client.wait(greedy)
    assert "used 50 GiB of a GPU that others are on, and its share is 20 GiB" in ended.reason
    assert site.client.status(greedy).tasks[0].attempts[0].cause == "over_gpu_share"

    def is_turned_away():
        return any(it.cause == "gpu_taken" for it in site.client.status(modest).tasks[0].attempts)

    # A real driver would drop the process that has ended, but the stand-in lists what it is told.
    until(lambda: peak_gib(modest) or is_turned_away())
    if len((listed := site.folder / f"{card}.pid").read_text().splitlines()) == 1:
        listed.write_text("\n")
    assert (until(lambda: peak_gib(modest)), site.client.status(modest).state) == (21, "running")


def test_a_task_that_finds_its_share_taken_is_retried_once_the_other_has_gone(site):
    [card] = start(site, 1)
    takes = f"trap 'sleep 1; echo > {card}.pid' TERM; echo $$ 79000 > {card}.pid; sleep 600"
    greedy = site.shell(takes, gpus=0.25)
    until(lambda: (used := site.client.status(greedy).used) and used.peak_gpu_mem_bytes)
    modest = site.shell(f"! grep 79000 {card}.pid", gpus=0.25)
    assert site.client.wait(modest).state == "succeeded"
    assert "its share is 20 GiB" in site.client.wait(greedy).reason

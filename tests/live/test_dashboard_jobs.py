"""A job's page: its tasks, its output, and what can be done to it."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import downloaded, sign_in, visit
from tests.support.live import gate


@pytest.fixture
def signed_in(cluster, page):
    return sign_in(page, cluster)


def output_of(page):
    return page.get_by_role("region", name="Output")


def test_the_failed_tasks_of_an_array_each_have_their_code_and_output(cluster, signed_in, tmp_path):
    page = signed_in
    script = f"""i=$ROTA_TASK_INDEX; echo task $i try $ROTA_ATTEMPT; [ -e {tmp_path}/mended ] && exit
    case $i in 7) exit 3;; 250) exit 4;; 499) exit 5;; esac"""
    job = cluster.client.wait(cluster.shell(script, array="0-499", retries=1)).id
    main = visit(page, f"jobs/{job}")
    page.get_by_role("link", name="3 failed").click()
    rows = page.locator("section", has_text="Exit code").locator("tbody tr")
    expect(rows).to_have_count(3)
    cells = [row.locator("td").all_inner_texts()[:4] for row in rows.all()]
    assert cells == [
        [f"main.{at}", "failed", code, "2"] for at, code in ((7, "3"), (250, "4"), (499, "5"))
    ]
    page.get_by_role("link", name="main.250").click()
    expect(output_of(page)).to_have_text("task 250 try 1\n──── attempt 2 ────\ntask 250 try 2")
    page.get_by_role("link", name="Attempt 1").click()
    expect(output_of(page)).to_have_text("task 250 try 1")
    assert downloaded(page, "Download all of it") == "task 250 try 1\n"
    page.get_by_role("link", name="All attempts").click()
    (tmp_path / "mended").touch()
    page.get_by_role("button", name="Rerun 3 failed tasks").click()
    expect(main).to_contain_text("500 succeeded")
    expect(output_of(page)).to_contain_text("task 250 try 3")


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        (r"printf '\r10%%\r50%%' >&2; printf '\nError: no\n' >&2; printf '\r'", "50%\nError: no"),
        (r"printf '10%%\r50%%\rError: no\r\n' >&2", "Error: no"),
        (r"printf '\r50%% ' >&2; sleep 0.1; echo Error", "50%\nError"),
        (r"printf 'Error: %03000d\n' 7", f"Error: {7:03000d}"),
        (r"printf 'a long bar\rOops\033[K\n'", "Oops"),
        (r"printf 'one 1\ntwo 1\033[A\rone 2\n\rtwo 2\nend\b\b\bEND'", "one 2\ntwo 2\nEND"),
        (r"printf 'a\033[3'; sleep 0.1; printf '1mb\303'; sleep 0.1; printf '\251'", "abé"),
    ],
    ids=range(7),
)
def test_output_is_what_a_terminal_would_show(cluster, signed_in, script, shown):
    job = cluster.client.wait(cluster.shell(script)).id
    visit(signed_in, f"jobs/{job}")
    expect(output_of(signed_in)).to_have_js_property("textContent", shown)


@pytest.mark.parametrize(
    "script", ["seq 5000", "for at in $(seq 1000); do printf '%05000d\\n' $at; done"]
)
def test_a_long_log_is_said_to_be_cut_and_can_be_downloaded_whole(cluster, signed_in, script):
    job = cluster.client.wait(cluster.shell(script)).id
    expect(visit(signed_in, f"jobs/{job}")).to_contain_text("These are its last lines")
    assert downloaded(signed_in, "Download all of it") == cluster.output(job)


def test_a_removed_log_is_not_taken_for_silence(cluster, signed_in):
    said, silent = (cluster.client.wait(cluster.shell(each)).id for each in ("echo hi", "true"))
    next(cluster.home.rglob(f"{said}.v1")).unlink()
    expect(visit(signed_in, f"jobs/{said}")).to_contain_text("no longer has this output")
    expect(visit(signed_in, f"jobs/{silent}")).to_contain_text("It wrote nothing")
    assert "no longer has this job's output" in cluster.rota("logs", said).stderr


def test_the_reason_for_waiting_follows_a_hold_and_a_release_at_once(cluster, signed_in, tmp_path):
    page, like = signed_in, {"gpus": 4, "time": "1h", "name": "like"}
    cluster.client.wait(cluster.shell("true", **like))
    cluster.shell(gate(tmp_path / "go"), **like)
    main = visit(page, f"jobs/{cluster.shell('echo ran', **like)}")
    for text in ("Needs 1 CPU and 4 GPUs", "Likely start", "Latest start"):
        expect(main).to_contain_text(text)
    page.get_by_role("button", name="Hold").click()
    expect(main).to_contain_text("It is held by", timeout=8000)
    (tmp_path / "go").touch()
    page.get_by_role("button", name="Release").click()
    expect(output_of(page)).to_have_text("ran")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Rerun").click()
    expect(output_of(page)).to_have_text("ran\n──── attempt 2 ────\nran")


def test_a_running_task_shows_its_use_beside_its_request_and_links_to_its_ports(cluster, signed_in):
    program = "import time; x = b'x' * (150 << 20); time.sleep(300)"
    job = cluster.client.submit([sys.executable, "-c", program], cpus=2, mem="1G", ports=["web"]).id
    visit(signed_in, f"jobs/{job}")
    memory = signed_in.get_by_role("figure").filter(has_text="Memory")
    expect(memory.get_by_role("img", name="Memory over time")).to_be_visible(timeout=40_000)
    expect(memory).to_contain_text(re.compile(r"peak 1\d\d(\.\d)? MiB; asked for 1 GiB"))
    [port] = cluster.client.status(job).tasks[0].attempts[0].ports["web"]
    address = signed_in.get_by_role("link", name=f":{port}")
    expect(address).to_have_attribute("href", re.compile(rf"http://[^/]+:{port}/"))


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("#/jobs/abc", "A job is named by its number"),
        ("#/jobs/987654", "There is no job 987654"),
        ("#/jobs?state=odd", "does not understand this address"),
        ("#/nodes/%E0", "There is no such node"),
        ("#/nowhere", "no such page"),
        ("nowhere/else", "no such page"),
    ],
)
def test_a_bad_address_is_explained(signed_in, address, said):
    signed_in.goto(signed_in.url.partition("#")[0] + address)
    expect(signed_in.get_by_role("main")).to_contain_text(said)
    signed_in.get_by_role("link", name="Go to").click()
    expect(signed_in.get_by_role("heading", level=1)).not_to_have_text("Nothing to show")

"""The pages of each kind of job, at a desk and on a phone."""

import re
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.browser import fact, sign_in, visit
from tests.support.live import Site, cards_in, until, uuids
from tests.support.needs import require_ptrace

QUICK = {
    "rota.server.nodes.silent_jobs._CHECK_EVERY_S": 0.2,
    "rota.agent.daemon.measure_use._EVERY_S": 0.2,
}
QUEUES = """
server: {silent_after: 1s}
order: usage
queues: {default: {guarantee: 1w}, vision: {guarantee: 3w}}
presets: {debug: {max_time: 2h}}
"""
# The locked file is how the stand-in driver learns of a process's memory, in MiB, and its use.
HANGS = """import fcntl, os, sys, time
def read_a_batch(): time.sleep(600)
card = sys.argv[1 + int(os.environ["CUDA_VISIBLE_DEVICES"])]
fcntl.flock(use := open(f"{card}.use.0", "w"), fcntl.LOCK_EX)
print(os.getpid(), 2048, 80, file=use, flush=True)
read_a_batch()"""
OFF_THE_SCREEN = """() => [...document.querySelectorAll("header *, main *")]
    .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("kinds"))) as site:
        site.write("driver.tracks", "1")
        site.server("--config", site.write("queues.yaml", QUEUES), env=site.constants(QUICK))
        site.agent("n", "--cpus", "8", env=site.constants(QUICK) | cards_in(site, uuids(2)))
        yield site


@pytest.fixture
def lab(running, page):
    sign_in(page, running)
    yield running
    running.clear()


def check_on_a_phone(page):
    desk = page.viewport_size
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate(OFF_THE_SCREEN) == []
    page.set_viewport_size(desk)


def test_a_sweep_has_a_column_for_each_setting_and_a_row_for_each_trial(lab, page):
    grid = ("--grid", f"lr=1e-3,<b>{'x' * 90}", "--grid", f"seed={','.join(map(str, range(30)))}")
    job = lab.submit("--hold", "--name", "n" * 80, "--preset", "debug", *grid, "--", "echo", "{lr}")
    lab.rota("release", f"{job}.1")
    visit(page, f"jobs/{job}")
    expect(fact(page, "Presets")).to_have_text("debug")
    cells = page.get_by_role("row", name=re.compile(r"^main\.1 ")).get_by_role("cell")
    expect(cells).to_contain_text(["main.1", "succeeded", "1e-3", "1"])
    check_on_a_phone(page)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("td[data-label=seed]")).to_have_text([*map(str, range(20, 30))])
    page.get_by_role("link", name="main.59").click()
    expect(fact(page, "lr")).to_have_text(f"<b>{'x' * 90}")
    check_on_a_phone(page)
    page.get_by_role("link", name="All tasks").click()
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("td[data-label=Task]").first).to_have_text("main.0")
    visit(page, "jobs")
    expect(page.locator("td[data-label=State]").first).to_be_visible()
    check_on_a_phone(page)


def test_a_silent_job_shows_its_gpus_and_stacks_and_at_last_that_it_stalled(lab, page):
    require_ptrace()
    cards = [each.uuid for each in lab.client.nodes()[0].devices]
    job = lab.submit("-g", "1", "--stall", "1h", "--", sys.executable, "-c", HANGS, *cards)
    visit(page, "jobs")
    expect(page.locator("td[data-label=State]").first).to_have_text("silent")
    main = visit(page, f"jobs/{job}")
    expect(main).to_contain_text("It may be hung")
    expect(fact(page, "Last progress")).to_contain_text("ago")
    expect(fact(page, "Stopped if silent for")).to_have_text("1h")
    page.get_by_role("button", name="Show stacks").click()
    expect(page.get_by_role("region", name="Stacks")).to_contain_text("read_a_batch (<string>:2)")
    busy = page.get_by_role("figure").filter(has_text="GPUs busy")
    expect(busy).to_contain_text(re.compile(r"mean [\d.]+%; asked for 1 GPU"))
    expect(busy.locator(".column").last).to_have_attribute("title", re.compile("^80% until"))
    expect(page.get_by_role("figure").filter(has_text="GPU memory")).to_contain_text("peak 2 GiB")
    check_on_a_phone(page)
    lab.rota("update", job, "--stall", "1s")
    expect(page.get_by_role("row", name="main.0")).to_contain_text("stalled")
    expect(page.get_by_role("region", name="Output")).to_contain_text("read_a_batch")


def test_a_service_shows_its_address_as_text_and_whether_it_is_ready_or_asleep(lab, page):
    serve = (sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "{port.http}")
    job, sleepy = (
        lab.submit("--service", "--port", "http", "--idle", idle, "--", *serve)
        for idle in ("1h", "1s")
    )
    main = visit(page, f"jobs/{job}")
    expect(fact(page, "Ready")).to_have_text("1 of 1 task")
    expect(fact(page, "Address")).to_have_text(lab.client.status(job).url)
    expect(main.locator("a[href^=http]")).to_have_count(0)
    check_on_a_phone(page)
    visit(page, f"jobs/{sleepy}")
    expect(fact(page, "Ready")).to_contain_text("asleep")
    expect(page.get_by_role("heading", level=1)).to_contain_text("asleep")


def test_a_schedule_and_its_run_lead_to_each_other(lab, page):
    schedule = lab.submit("--name", "sync", "--every", "6h", "--", "echo", "synced")
    visit(page, f"jobs/{schedule}")
    expect(fact(page, "When")).to_have_text(lab.client.status(schedule).schedule.when)
    expect(fact(page, "Next run")).to_contain_text(re.compile("in (5h 59m|6h)"))
    check_on_a_phone(page)
    fact(page, "Last run").get_by_role("link").click()
    expect(page.get_by_role("region", name="Output")).to_have_text("synced")
    fact(page, "Run of").get_by_role("link", name=schedule).click()
    page.get_by_role("button", name="Hold").click()
    expect(fact(page, "Next run")).to_have_text("None while it is held")


def test_a_waiting_job_shows_its_standing_and_its_queue_in_that_queues_colour(lab, page):
    first = lab.shell("sleep 300", gpus=2)
    until(lambda: lab.client.status(first).state == "running")
    job = lab.shell("true", gpus=2, queue="vision")
    visit(page, "queues")
    colour = page.get_by_role("row", name="vision").first.locator(".swatch").get_attribute("style")
    visit(page, f"jobs/{job}")
    cells = page.get_by_role("row", name="of 2 queues").get_by_role("cell")
    expect(cells).to_have_text(["vision", "1 of 2 queues", "0%", "75%"])
    expect(fact(page, "Queue").locator(".swatch")).to_have_attribute("style", colour)
    check_on_a_phone(page)

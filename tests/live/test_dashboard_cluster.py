"""The pages about the whole cluster: GPUs, queues, searches and usage."""

import time
from contextlib import closing

from playwright.sync_api import expect

import rota
from rota.store.schema import past_use
from rota.store.store import Store
from tests.support.browser import downloaded, link, visit

QUEUES = "queues:\n" + "".join(f"  q{at}:\n" for at in range(10)) + "min_run: 1h\n"


def test_shared_and_reserved_gpus_and_many_queues_are_told_apart(site, page):
    site.server("--config", site.write("queues.yaml", QUEUES))
    site.agent("n1", "--cpus", "32", "--gpus", "12")
    halves = [site.shell("sleep 300", queue=f"q{at}", gpus=(0.5, 0.25)[at]) for at in (0, 1)]
    whole = [site.shell("sleep 300", queue=f"q{at}", gpus=1) for at in range(2, 10)]
    wide = site.shell("true", queue="q0", gpus=12)
    page.goto(link(site))
    main = page.get_by_role("main")
    expect(main).to_contain_text("8.75 / 12")
    expect(page.locator(".node .gpu.reserved")).to_have_count(4)
    slices = page.locator(".node .gpu > b").evaluate_all(
        "all => all.map(b => [b.dataset.mark, getComputedStyle(b).getPropertyValue('--colour'), b.offsetWidth])"
    )
    marks, colours, widths = zip(*slices, strict=True)
    assert (sorted(marks), len(set(colours))) == ([*"ABCDEFGHIJ"], 10)
    assert (widths[marks.index("A")], widths[marks.index("B")]) == (12, 6)
    for job in (*halves, *whole, wide):
        expect(page.locator(".node").get_by_role("link", name=job, exact=True)).to_be_visible()
    page.get_by_role("link", name="n1, online").click()
    expect(page.get_by_role("row", name="25% allocated")).to_contain_text("q1")
    expect(page.get_by_role("row", name="reserved")).to_have_count(4)


def test_queues_count_jobs_by_label_and_budgets_and_windows_are_shown(site, page):
    site.server("--config", site.write("q.yaml", "queues: {default: {budget: {gpu_hours: 500}}}"))
    site.agent("plain", "--cpus", "4")
    site.agent("fat", "--cpus", "4", "--label", "big")
    for label in (None, None, None, "big"):
        site.shell("sleep 300", label=label, time="10m")
    site.rota("node", "drain", "fat", "--at", "2h", "--until", "3h", "--reason", "new <disk>")
    page.goto(link(site))
    expect(page.locator("section", has_text="Booked")).to_contain_text("new <disk>")
    visit(page, "queues")
    for title, count in (("Shares", "3"), ("Nodes labelled big", "1")):
        expect(page.locator("section", has_text=title).locator("td").last).to_have_text(count)
    expect(page.locator("section", has_text="Budgets")).to_contain_text("500 a month")


def test_jobs_are_found_by_id_and_by_part_of_a_users_name(site, page):
    address, _ = site.listen()
    clients = [rota.Client(address, site.token("--user", name)) for name in ("ada", "adam", "eve")]
    jobs = [each.submit(["true"], name="work").id for each in clients]
    site.client.cancel(jobs[1])
    page.goto(link(site))
    page.get_by_role("navigation").get_by_role("link", name="Jobs").click()
    ids = page.locator("tbody td:first-child")
    for user, found in (("DA", [jobs[1], jobs[0]]), ('"ada"', jobs[:1]), ("", jobs[::-1])):
        page.get_by_label("User").fill(user)
        expect(ids).to_have_text(found)
    page.get_by_label("Name").fill(jobs[1])
    expect(ids).to_have_text([jobs[1]])


def test_usage_has_the_commands_numbers_for_everyone(site, page):
    site.home.mkdir(mode=0o700)
    week_ago = time.time() - 7 * 86400
    common = {"queue": "root.default", "gpu_model": "X", "millicores": 1000, "mem_bytes": 0}
    spans = [
        common | {"owner": f"user{at}", "milligpus": 1000, "began": began, "ended": began + 5400}
        for at in range(40)
        for began in [week_ago + 600 + 900 * at]
    ]
    with closing(Store(site.home / "rota.db")) as store, store.database.writing() as connection:
        connection.execute(past_use.insert(), spans)
    site.server()
    page.goto(link(site))
    page.get_by_role("navigation").get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="7 days").click()
    rows = page.locator("section", has_text="By person").locator("tbody tr")
    expect(rows).to_have_count(40 + 1)
    assert "60.00" in site.rota("usage", "--since", "7d").stdout.splitlines()[-1]
    expect(rows.last).to_contain_text("Total60.0060.00")
    assert downloaded(page, "Download CSV") == site.rota("usage", "--since", "7d", "--csv").stdout

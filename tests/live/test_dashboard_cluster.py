"""The pages about the whole cluster: GPUs, queues, searches, usage and events."""

import re
import time
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

import rota
from rota.store.schema import past_use
from rota.store.store import Store
from tests.support import manual
from tests.support.browser import downloaded, link, visit
from tests.support.live import Site, until
from tests.support.recipes import type_in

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
    expect(page.get_by_role("row", name="25% allocated")).to_contain_text(halves[1])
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


TREE = """
order: usage
queues:
  lab:
    queues: {vision: {budget: {gpu_hours: 500}}, speech: }
  students:
"""
LONG_NAME = "a-node-with-a-very-long-name.rack-12.cluster.example"
# By queue: whose it was, how many days ago, and for how many hours.
PAST = {"lab.vision": ("ada", 3, 2), "lab.speech": ("eve", 3, 5), "students": ("eve", 0.5, 1)}
OFF_THE_SCREEN = """() => [...document.querySelectorAll("body *")]
    .filter(it => it.checkVisibility() && it.getBoundingClientRect().right > innerWidth + 0.5)
    .map(it => it.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    """A tree of queues with a past, and a node's event that 34 short jobs have followed."""
    with closing(Site(tmp_path_factory.mktemp("lived-in"))) as site:
        site.home.mkdir(mode=0o700)
        size = {"gpu_model": "X", "millicores": 1000, "mem_bytes": 0, "milligpus": 1000}
        spans = [
            size
            | {"queue": f"root.{queue}", "owner": user, "began": at, "ended": at + 3600 * hours}
            for queue, (user, days, hours) in PAST.items()
            for at in [time.time() - 86400 * days]
        ]
        with closing(Store(site.home / "rota.db")) as store, store.database.writing() as connection:
            connection.execute(past_use.insert(), spans)
        site.server("--config", site.write("queues.yaml", TREE))
        site.agent(LONG_NAME, "--cpus", "40", "--gpus", "4", "--gpu-model", "NVIDIA H100 80GB HBM3")
        site.kill(site.agent("gone"))
        site.rota("node", "drain", "gone", "--reason", "Fan failed")
        site.rota("node", "remove", "gone")
        site.rota("node", "drain", LONG_NAME, "--at", "9h", "--reason", "a new driver " * 5)
        for job in [site.shell("exit 1", queue="students", time="1m") for _ in range(34)]:
            site.client.wait(job)
        site.shell("sleep 600", queue="speech", gpus=1, time="1h", name="a-long-name-" * 8)
        yield site


def test_a_slow_period_shows_no_other_periods_figures_and_its_file_names_it(lived_in, page):
    page.goto(link(lived_in))
    total = visit(page, "usage").get_by_role("row", name="Total").first
    expect(total).to_contain_text("Total1.0")
    held = []
    page.route("**/ui/data/usage?*", lambda route: held.append(route), times=1)
    page.get_by_role("link", name="7 days").click()
    expect(page.get_by_text("Loading…")).to_be_visible()
    expect(total).to_be_hidden()
    expect(page.get_by_role("button", name="Download CSV")).to_be_disabled()
    until(lambda: page.wait_for_timeout(1) or held)[0].continue_()
    with page.expect_download() as coming:
        page.get_by_role("button", name="Download CSV").click()
    expect(total).to_contain_text("Total8.0")
    assert "root.lab.vision,ada,2.000000" in coming.value.path().read_text()
    period = re.fullmatch(r"usage-(.*)-to-(.*)\.csv", coming.value.suggested_filename).groups()
    start, end = (datetime.fromisoformat(each).astimezone() for each in period)
    assert end - start == timedelta(days=7)
    assert abs(end.timestamp() - time.time()) < 600


def test_parents_have_subtotals_and_a_queue_has_one_colour_on_every_page(lived_in, page):
    page.goto(link(lived_in))
    for view in ("allocated", "waste"):
        team = visit(page, f"usage?span=week&view={view}").locator("section", has_text="By team")
        expect(team.locator("tbody tr")).to_have_count(5)
        expect(team.get_by_role("row", name="lab")).to_contain_text("lab7.0")
    for address in ("cluster", f"nodes/{LONG_NAME}", "queues", "jobs", "usage?span=week"):
        heading = re.compile(re.sub(r".*/|\?.*", "", address), re.I)
        expect(visit(page, address).get_by_role("heading", level=1)).to_contain_text(heading)
        swatch = page.locator(":is(td, li):has-text('speech') .swatch").first
        expect(swatch).to_have_attribute("data-mark", "B")
        expect(swatch).to_have_css("background-color", "rgb(42, 157, 143)")
    bar = page.locator(".column [title^='lab.speech']").first
    expect(bar).to_have_css("background-color", "rgb(42, 157, 143)")


def test_standing_and_waste_are_those_of_the_commands(lived_in, page):
    page.goto(link(lived_in))
    rows = visit(page, "queues").locator("section", has_text="Standing").locator("tbody tr")
    standings = sorted(lived_in.json("queues")[0]["standings"], key=lambda each: each["place"])
    expect(rows).to_contain_text(
        [re.compile(f"{each['queue'][5:]}.*50%.*{each['place']} of 2") for each in standings]
    )
    visit(page, "usage?span=week&view=waste&of=cpu_hours")
    expect(page.get_by_role("row", name="ada").locator("td")).to_have_text(
        ["ada", "", "2.00", "?", "?", "0.00", "0.00", "2.00"]
    )
    worst = page.locator("section", has_text="Worst jobs").locator("td:first-child")
    expect(worst.first).to_be_visible()
    jobs = lived_in.json("usage", "--waste", "--since", "7d")["worst_jobs"]
    failed = [each["id"] for each in jobs if each["queue"] == "root.students"]
    assert set(worst.all_inner_texts()) & set(failed)


def test_an_old_event_is_reached_by_pages_and_by_filters(lived_in, page):
    page.goto(link(lived_in))
    rows = visit(page, "events").locator("tbody td:last-child")
    texts = [each["text"] for each in lived_in.json("events", "--all")][::-1]
    for first, way in ((0, "Older"), (50, "Older"), (100, "Newer"), (50, "Older")):
        expect(rows).to_have_text(texts[first : first + 50])
        page.get_by_role("link", name=way).click()
    page.get_by_role("link", name="Node", exact=True).click()
    expect(page.get_by_role("row", name="job-")).to_have_count(0)
    expect(page.get_by_role("row", name="removed node gone")).to_be_visible()
    expect(page.get_by_role("link", name="gone")).to_have_count(0)  # as it has no page
    page.get_by_role("link", name="All", exact=True).click()
    page.get_by_label("Search").press_sequentially("GONE:  fan")
    expect(rows).to_have_text([re.compile("drained node gone: Fan failed$")])


def test_a_user_finds_no_event_that_is_for_admins(site, page):
    address, _ = site.listen()
    page.goto(link(site, env={"ROTA_SERVER": address, "ROTA_TOKEN": site.token("--user", "ada")}))
    expect(visit(page, "events?about=server").locator("tbody tr")).to_contain_text(
        ["server-started"]
    )
    expect(visit(page, "events?search=token")).to_contain_text("No event matches")


def test_nothing_is_off_a_phones_screen(lived_in, page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(link(lived_in))
    for address, shown in {
        "cluster": "Booked",
        f"nodes/{LONG_NAME}": "a-long-name",
        "queues": "Budgets",
        "usage?span=year": "on average",
        "usage?span=week&view=waste&of=cpu_hours": "Worst jobs",
        "events": "was submitted",
    }.items():
        expect(visit(page, address)).to_contain_text(shown)
        assert page.evaluate(OFF_THE_SCREEN) == [], address


def test_the_guides_command_prints_a_link_that_signs_in(lived_in, page):
    no_display = "env -u DISPLAY -u WAYLAND_DISPLAY -u BROWSER"
    typed = {"$ rota ui": f"$ {no_display} rota ui | tee link #"}
    type_in(lived_in, manual.text_of("guides/dashboard.md"), typed)
    page.goto((lived_in.folder / "link").read_text().strip())
    expect(page.get_by_role("main")).to_contain_text("Free now")

"""Pages as time passes: clocks, a log that grows, slow answers, and lists with many pages."""

import re
import sys
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import fact, sign_in, visit
from tests.support.live import gate, until

TQDM = """
import time, tqdm
for step in tqdm.trange(30, mininterval=0, bar_format="[{n} of {total}]"):
    if step % 10 == 5:
        tqdm.tqdm.write(f"loss at {step}")
    time.sleep(0.01)
"""
SET_HIDDEN = """(value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture
def page(cluster, page):
    return sign_in(page, cluster)


def output_of(page):
    return page.get_by_role("region", name="Output")


def test_a_rerun_counts_only_the_time_for_which_the_job_ran(cluster, page):
    job = cluster.client.wait(cluster.shell("true")).id
    visit(page, f"jobs/{job}")
    until(lambda: time.time() - cluster.client.status(job).ended_at > 2)
    cluster.client.retry(job)
    ended = cluster.client.wait(job)
    assert ended.ended_at - ended.started_at > ended.ran_s + 2
    expect(page.get_by_role("row", name="attempt 2")).to_contain_text("succeeded")
    expect(fact(page, "Ran for")).to_have_text(f"{round(ended.ran_s)}s")
    visit(page, f"jobs?name={job}")
    expect(page.locator("td[data-label='Ran for']").first).to_have_text(f"{round(ended.ran_s)}s")


def test_clocks_follow_the_server_and_not_the_date_of_a_long_poll(cluster, page):
    def as_if_begun_long_ago(route):
        answer = route.fetch()
        route.fulfill(response=answer, headers={"Date": "Mon, 01 Jan 2024 00:00:00 GMT"})

    page.route("**/logs?*", as_if_begun_long_ago)
    page.evaluate("{ const real = Date.now; Date.now = () => real() + 3600_000; }")
    page.evaluate("""() => {
        window.seen = [];
        const note = () => seen.push(document.querySelector("td[data-label=Lasted]")?.textContent);
        new MutationObserver(note).observe(document.body, { subtree: true, characterData: true });
    }""")
    with page.expect_request("**/v1/info?*") as asked:
        job = cluster.shell("while :; do echo; sleep 0.3; done")
    asked.value.response().finished()
    visit(page, f"jobs/{job}")
    page.wait_for_function("() => new Set(seen.filter(Boolean)).size > 2")
    page.unroute_all(behavior="ignoreErrors")
    seconds = [int(each.removesuffix("s")) for each in page.evaluate("seen") if each]
    assert seconds == sorted(seconds)


def test_the_log_follows_a_retry_that_happened_while_the_tab_was_hidden(cluster, page, tmp_path):
    job = cluster.shell(f"echo try $ROTA_ATTEMPT; {gate(tmp_path / 'go')}; [ $ROTA_ATTEMPT = 2 ]")
    visit(page, f"jobs/{job}")
    expect(output_of(page)).to_have_text("try 1")
    page.evaluate(SET_HIDDEN, True)
    with page.expect_response(lambda answer: "/logs" in answer.url and answer.json()["ended"]):
        (tmp_path / "go").touch()
    (tmp_path / "go").unlink()
    cluster.client.retry(job)
    page.evaluate(SET_HIDDEN, False)
    expect(output_of(page)).to_have_text("try 1\n──── attempt 2 ────\ntry 2")


def test_a_live_log_stays_still_while_it_is_read_and_then_follows_again(cluster, page, tmp_path):
    parts = (
        "seq 1 2500",
        r"printf '\033[20A9999\033[20E'; seq 2501 3000",
        "seq 3001 20000",
        "seq 20001 20100",
    )
    steps = (f"{part}; {gate(tmp_path / str(at))}" for at, part in enumerate(parts))
    main, log = visit(page, f"jobs/{cluster.shell('; '.join(steps))}"), output_of(page)
    expect(log).to_contain_text("2500")
    log.evaluate("""(log) => {
        const line = [...log.childNodes].find((each) => each.data.includes("2490"));
        getSelection().setBaseAndExtent(line, 1, line, 5);
    }""")
    place = "(log) => [log.scrollTop, log.textContent.slice(0, 4), String(getSelection())]"
    before = log.evaluate(place)
    (tmp_path / "0").touch()
    expect(log).to_contain_text("3000")
    assert log.evaluate(place) == before == [before[0], "501\n", "2490"]

    log.evaluate("(log) => (getSelection().empty(), (log.scrollTop = 900))")
    (tmp_path / "1").touch()
    expect(main).to_contain_text("Go to the end")
    assert log.evaluate(place) == [900, "501\n", ""]

    (tmp_path / "2").touch()
    log.evaluate("(log) => (log.scrollTop = log.scrollHeight)")
    expect(log).to_have_text(re.compile(r"^18101\n.*\n20100$", re.DOTALL))
    assert log.evaluate("(log) => log.scrollHeight - log.scrollTop - log.clientHeight") < 2


@pytest.mark.parametrize("flags", [[], ["-u"]])
def test_what_tqdm_writes_is_not_glued_to_its_bar(cluster, page, flags):
    job = cluster.client.wait(cluster.client.submit([sys.executable, *flags, "-c", TQDM]).id).id
    visit(page, f"jobs/{job}")
    expect(output_of(page)).to_contain_text("[30 of 30]")
    lines = output_of(page).text_content().split("\n")
    assert sorted(lines) == ["[30 of 30]", "loss at 15", "loss at 25", "loss at 5"]


def test_held_jobs_have_a_filter_a_way_back_and_a_loading_state(cluster, page):
    held = [cluster.client.submit(["true"], name="kept", hold=True).id for _ in range(101)]
    other = cluster.shell("true", name="kept", begin="1h")
    main, ids = visit(page, "jobs?name=kept"), page.locator("td[data-label=Job]")
    expect(ids.first).to_have_text(other)
    slow = []
    page.route("**/ui/data/jobs?*state=held*", lambda route: slow.append(route))
    with page.expect_request("**/ui/data/jobs?*state=held*"):
        page.get_by_label("State").select_option("held")
    expect(main.get_by_role("status")).to_have_text("Loading…")
    expect(ids.first).to_be_hidden()
    expect(page.get_by_label("State")).to_be_visible()
    page.unroute_all(behavior="ignoreErrors")
    for link, first in (("Older", 50), ("Older", 0), ("Newer", 50), ("Newer", 100)):
        expect(main).not_to_have_attribute("aria-busy", "true")
        page.get_by_role("link", name=link).click()
        expect(ids.first).to_have_text(held[first])
    expect(page.get_by_role("link", name="Newer")).to_be_hidden()

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from playwright.sync_api import expect

import rota
from tests.support.browser import link
from tests.support.live import gate, until

NASTY = "<script>window.owned = 1</script><img src=x onerror=alert(1)>"


def test_a_person_follows_one_job_learns_why_another_waits_and_cancels_it(cluster, page, tmp_path):
    page.goto(link(cluster))
    expect(page.get_by_role("link", name="gpu1, online")).to_be_visible()
    page.get_by_role("banner").get_by_role("link", name="Jobs").click()

    script = (
        f"echo '<b>first</b>'; {gate(tmp_path / 'go')}; printf '1%%\\r\\033[32m99%%\\n'; sleep 300"
    )
    running = cluster.shell(script, gpus=4, name=NASTY, time="1h")
    page.get_by_role("link", name=NASTY).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(NASTY)
    output = page.get_by_role("region", name="Output")
    expect(output).to_have_text("<b>first</b>")
    (tmp_path / "go").touch()
    expect(output).to_have_text("<b>first</b>\n99%")
    expect(page.get_by_role("row", name="main.0")).to_contain_text("gpu10, 1, 2, 3")

    waiting = cluster.shell("true", gpus=4, name="next")
    page.get_by_role("banner").get_by_role("link", name="Jobs").click()
    page.get_by_label("State").select_option("waiting")
    expect(page.get_by_role("link", name=NASTY)).to_have_count(0)
    page.get_by_role("link", name=waiting, exact=True).click()
    why = page.locator("section", has_text="Why it waits")
    for said in ("Needs 1 CPU and 4 GPUs", "with 2 GPUs", NASTY):
        expect(why).to_contain_text(said)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")
    assert [cluster.client.status(each).state for each in (running, waiting)] == [
        "running",
        "cancelled",
    ]
    assert page.evaluate("window.owned") is None


def test_every_page_is_reached_by_keyboard_and_typing_survives_updates(cluster, page):
    jobs = [cluster.client.submit(["true"], name=f"sweep_{at}%").id for at in range(55)]
    cluster.client.wait(jobs[-1])
    page.goto(link(cluster))
    expect(page.get_by_role("heading", level=1)).to_have_text("Cluster")
    for name, shown in [
        ("Queues", "default"),
        ("Usage", "By person"),
        ("Events", "job-ended"),
        ("Jobs", "sweep_54%"),
    ]:
        page.get_by_role("banner").get_by_role("link", name=name).press("Enter")
        expect(page.get_by_role("main")).to_contain_text(shown)
    page.keyboard.press("Tab")
    page.keyboard.type("SWEEP_", delay=30)
    page.get_by_role("link", name="Older").press("Enter")
    expect(page.get_by_role("row")).to_have_count(1 + 5)
    page.get_by_label("Name").press("End")
    page.keyboard.type("1%", delay=30)
    expect(page.get_by_role("row")).to_have_count(1 + 1)
    expect(page.get_by_label("Name")).to_be_focused()
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page.get_by_role("main")).to_contain_text("rota ui")


def test_a_long_log_shows_its_end_and_focus_stays_on_its_row_as_jobs_arrive(cluster, page):
    job = cluster.shell("seq 1000000")
    cluster.client.wait(job)
    page.goto(link(cluster))
    page.get_by_role("banner").get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name=job, exact=True).focus()
    expect(page.get_by_role("link", name=cluster.shell("true"), exact=True)).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Output")).to_contain_text("999999\n1000000")
    expect(page.get_by_role("main")).to_contain_text("These are its last lines")


def test_over_tls_it_shows_a_user_what_they_may_see_until_their_token_is_revoked(site, page):
    address, _ = site.listen()
    ada, grace = (site.json("token", "create", "--user", name) for name in ("ada", "grace"))
    job = rota.Client(address, grace["token"]).submit(["echo", "hush"]).id
    url = link(site, env={"ROTA_SERVER": address, "ROTA_TOKEN": ada["token"]})
    page.goto(url)
    expect(page.get_by_role("banner")).to_contain_text("ada")
    page.goto(f"{url.partition('#')[0]}#/jobs/{job}")
    expect(page.get_by_role("main")).to_contain_text("No node has joined")
    assert [text for text in ("hush", "Cancel") if text in page.content()] == []
    site.rota("token", "revoke", ada["id"])
    expect(page.get_by_role("heading", level=1)).to_have_text("You are signed out")
    expect(page.get_by_role("main")).to_contain_text("Your session has ended")


def test_a_link_works_once_and_no_other_site_or_route_is_served(cluster):
    url = urlsplit(link(cluster))
    job = cluster.shell("sleep 300")

    def ask(method, path, body=None, **headers):
        with closing(HTTPConnection(url.netloc)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read(), answer.headers

    code = {"code": url.fragment.removeprefix("code=")}
    signed = {
        "Authorization": f"Bearer {json.loads(ask('POST', '/ui/sign-in', code)[1])['secret']}"
    }
    cancel = ("POST", f"/v1/jobs/{job}/cancel")
    assert "default-src 'self'" in ask("GET", "/ui/")[2]["Content-Security-Policy"]
    for status, answer in [
        (403, ask("POST", "/ui/sign-in", code)),
        (401, ask("GET", "/ui/data/cluster")),
        (401, ask(*cancel)),
        (403, ask(*cancel, **signed, Origin="http://127.0.0.1:1")),
        (403, ask(*cancel, **signed, Origin="null")),
        (403, ask(*cancel, **signed, Host="other.example")),
        (403, ask("GET", "/ui/", Host="other.example")),
        (403, ask("POST", "/v1/jobs", {"roles": [{"name": "r", "command": ["x"]}]}, **signed)),
        (403, ask("GET", "/v1/tokens", **signed)),
        (403, ask("PATCH", f"/v1/jobs/{job}", {"name": "x"}, **signed)),
        (401, ask("GET", "/ui/static/../../v1/jobs")),
        (200, ask("GET", "/ui/data/cluster", **signed)),
    ]:
        assert answer[0] == status, answer
    assert cluster.client.status(job).state == "running"
    assert ask(*cancel, **signed, Origin=f"http://{url.netloc}")[0] == 200
    until(lambda: cluster.client.status(job).state == "cancelled")

"""Signing in and out, and what an open page does when the server goes away."""

import signal
import socket
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.browser import link, visit
from tests.support.live import gate


def test_signing_out_or_in_clears_every_tab(site, page):
    address, _ = site.listen()
    site.agent("n1", "--cpus", "2", "--allow-root")
    admin = {"ROTA_SERVER": address, "ROTA_TOKEN": site.token("--admin", "ada")}
    other = {"ROTA_SERVER": address, "ROTA_TOKEN": site.token("--user", "grace")}
    job = site.client.wait(site.shell("echo hu$((1))sh")).id
    second_tab = page.context.new_page()
    for next_person in ("signs in over it", "finds it signed out"):
        page.goto(link(site, env=admin))
        expect(visit(page, f"jobs/{job}")).to_contain_text("hu1sh")
        if next_person == "finds it signed out":
            second_tab.get_by_role("button", name="Sign out").click()
            expect(page.get_by_role("main")).to_contain_text("You are signed out")
        second_tab.goto(link(site, env=other))
        expect(page.get_by_role("banner")).to_contain_text("grace")
        expect(page.get_by_role("main")).to_contain_text("Only its owner")
        assert "hu1sh" not in page.content()

    # A busy browser tells the page of a link only after it has moved on to the next address.
    code = urlsplit(link(site, env=admin)).fragment
    page.evaluate("(addresses) => addresses.forEach((a) => (location.hash = a))", [code, "/queues"])
    expect(page.get_by_role("banner")).to_contain_text("ada")
    expect(page.get_by_role("heading", level=1)).to_have_text("Queues")


def test_a_page_says_when_it_is_out_of_date_and_recovers_at_the_same_address(site, page, tmp_path):
    server = site.server()
    site.agent("n1", "--cpus", "2", "--allow-root")
    job = site.shell(f"seq 300; {gate(tmp_path / 'go')}; echo later; sleep 300")
    page.set_viewport_size({"width": 1000, "height": 400})
    page.goto(first := link(site))
    expect(page.get_by_role("heading", level=1)).to_have_text("Cluster")
    main, alert = visit(page, f"jobs/{job}"), page.get_by_role("alert")
    expect(main).to_contain_text("300")
    page.evaluate("window.unreloaded = true; scrollTo(0, 10000)")

    def expect_an_outage():
        expect(alert).to_contain_text("What you see is out of date")
        expect(alert).to_be_in_viewport()
        expect(main).to_have_class("stale")

    server.send_signal(signal.SIGSTOP)
    try:
        expect_an_outage()
    finally:
        server.send_signal(signal.SIGCONT)
    expect(alert).to_be_empty()
    site.kill(server)
    expect_an_outage()
    expect(alert).to_contain_text("its port has changed: run rota ui")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").click()
    expect(alert).to_contain_text("that may not have been done")
    site.server()
    (tmp_path / "go").touch()
    expect(page.get_by_role("region", name="Output")).to_contain_text("300\nlater")
    expect(alert).to_be_empty()
    assert page.evaluate("window.unreloaded")
    assert urlsplit(link(site)).port == urlsplit(first).port


def test_sessions_end_if_something_else_has_taken_the_port(site, page):
    server = site.server()
    page.goto(url := link(site))
    expect(page.get_by_role("heading", level=1)).to_have_text("Cluster")
    site.kill(server)
    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        site.server()
    site.rota("ui", "--no-browser", "--port", str(urlsplit(url).port))
    expect(page.get_by_role("main")).to_contain_text("Your session has ended")


def test_a_log_resumes_after_signing_in_again(site, page, tmp_path):
    address, _ = site.listen()
    site.agent("n1", "--cpus", "2", "--allow-root")
    tokens = [site.json("token", "create", "--admin", "ada") for _ in range(2)]
    first, second = ({"ROTA_SERVER": address, "ROTA_TOKEN": each["token"]} for each in tokens)
    job = site.shell(f"echo $((1))st; {gate(tmp_path / 'go')}; echo $((2))nd; sleep 300")
    page.goto(link(site, env=first))
    expect(page.get_by_role("banner")).to_contain_text("ada")
    expect(main := visit(page, f"jobs/{job}")).to_contain_text("1st")
    site.rota("token", "revoke", tokens[0]["id"])
    expect(main).to_contain_text("Your session has ended")
    (tmp_path / "go").touch()
    page.goto(link(site, env=second))
    expect(page.get_by_role("region", name="Output")).to_have_text("1st\n2nd")


def test_a_used_link_says_so_and_signing_out_needs_no_server(site, page):
    server, main = site.server(), page.get_by_role("main")
    page.goto(url := link(site))
    expect(page.get_by_role("heading", level=1)).to_have_text("Cluster")
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("This link has been used")
    page.get_by_role("button", name="Sign out").click()
    page.goto(url)
    expect(main).to_contain_text("This link has been used, or has expired; run rota ui")
    page.goto(link(site))
    expect(page.get_by_role("heading", level=1)).to_have_text("Cluster")
    site.kill(server)
    page.get_by_role("button", name="Sign out").click()
    expect(main).to_contain_text("This browser has forgotten your session")
    assert page.evaluate("localStorage.length") == 0

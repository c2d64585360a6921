"""The cluster's page and a node's: what is free, why the rest is not, and each card's state."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from rota.model import events
from rota.model.node import Gpu, NodeInfo
from rota.model.resources import GIB
from rota.store.store import Store
from tests.support.browser import link, visit
from tests.support.lab import Lab
from tests.support.live import Site, cards_in, gate, offered, until, uuids

NODES = {
    "full": ("H100", "4"),
    "drained": ("T4", "4"),
    "stopped": ("V100", "4"),
    "booked": ("A100", "2"),
    "spare": ("T4", "4"),
    "big": ("H100", "1", "--label", "big"),
}


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """Each node is as its name says."""
    with closing(Site(tmp_path_factory.mktemp("untidy"))) as site:
        site.server()
        agents = {
            name: site.agent(name, "--cpus", "8", "--gpu-model", model, "--gpus", *more)
            for name, (model, *more) in NODES.items()
        }
        site.shell("sleep 600", gpus="H100:4")
        site.shell(gate(site.folder / "go"), gpus=1, require={"hosts": ["drained"]})
        site.rota("node", "drain", "drained", "--reason", "fan <failed>")
        site.rota("node", "drain", "booked", "--for", "default", "--until", "1h")
        site.kill(agents["stopped"])
        until(lambda: site.state_of("stopped") == "unknown")
        yield site


def tile(page, name):
    return page.locator(".node", has=page.get_by_role("link", name=re.compile(f"^{name}, ")))


def test_the_page_and_the_command_begin_with_what_could_start_now(untidy, page):
    free = "Free now: 4 T4, 1 H100 (label big)"
    page.goto(link(untidy))
    expect(page.locator("h1 + p")).to_have_text(free)
    assert untidy.rota("nodes").stdout.splitlines()[0] == free
    assert "free" not in untidy.rota("nodes", "stopped", "drained", "booked").stdout
    expect(page.locator(".tile", has_text="GPUs unavailable").locator("b")).to_have_text(
        str(int(10 - untidy.json("nodes", "drained")[0]["used"]["gpus"]))
    )
    expect(page.locator(".node .gpu[title$=': free']")).to_have_count(5)
    for name, (model, *_) in NODES.items():
        expect(tile(page, name)).to_contain_text(model)
    expect(tile(page, "booked")).to_contain_text("booked for default for another")
    expect(tile(page, "stopped")).to_contain_text("not heard from")


def test_a_node_with_tasks_is_draining_and_its_reason_is_on_its_tile_and_in_events(untidy, page):
    page.goto(link(untidy))
    expect(tile(page, "drained").locator(".badge")).to_have_text("draining")
    expect(tile(page, "drained")).to_contain_text("fan <failed>")
    assert untidy.state_of("drained") == "drained"
    (untidy.folder / "go").touch()
    expect(tile(page, "drained").locator(".badge")).to_have_text("drained")
    tile(page, "drained").get_by_role("link").click()
    page.get_by_role("link", name="Its events").click()
    expect(page.locator("td:last-child", has_text="fan <failed>")).to_contain_text(
        ["node drained is drained:", "node drained is draining:", "drained node drained:"]
    )
    expect(visit(page, "events?node=stopped")).to_contain_text("is unknown: not heard from")


def test_an_array_shows_its_whole_share_and_a_job_without_gpus_is_on_its_nodes_page(untidy, page):
    array = untidy.shell("sleep 600", gpus=0.25, array="0-4", require={"hosts": ["spare"]})
    plain = untidy.shell("sleep 600", cpus=2, name="no GPUs", require={"hosts": ["spare"]})
    page.goto(link(untidy))
    expect(tile(page, "spare").locator("li")).to_have_text([re.compile(r"GPU \d, 0.25 of GPU \d$")])
    main = visit(page, "nodes/spare")
    expect(main).to_contain_text("2 T4, 0.75 of one T4")
    expect(page.get_by_role("row", name="no GPUs")).to_contain_text("2 CPUs")
    expect(page.get_by_role("row", name="1.25 GPUs")).to_contain_text(array)
    expect(page.get_by_role("row", name="25% allocated")).to_contain_text("75% free")
    expect(visit(page, "nodes/absent")).to_contain_text("There is no such node")
    for job in (array, plain):
        untidy.client.cancel(job)
        untidy.client.wait(job)


def test_busy_idle_withheld_and_split_cards_are_told_apart(site, page):
    busy, idle, sick, split = cards = uuids(4)
    files = {
        f"{busy}.busy": 60,
        f"{sick}.cuda_error": 214,
        f"{split}.mig": 1,
        f"{split}.instances": 2,
    }
    for name, number in files.items():
        site.write(name, str(number))
    site.server(env=site.constants({"rota.server.monitoring.gpu_use._IDLE_AFTER_S": 0}))
    site.agent("n", "--cpus", "8", env=cards_in(site, cards))
    until(lambda: offered(site)[2][2])
    job = site.shell("sleep 600", gpus=2, name="half asleep")
    page.goto(link(site))
    expect(page.locator("h1 + p")).to_have_text("Free now: 2 NVIDIA Test-1 MIG 1g.5gb")
    gpus = tile(page, "n").locator(".gpu")
    expect(gpus).to_have_class(["gpu", "gpu idle", "gpu withheld", "gpu", "gpu"])
    expect(gpus.first.locator("b")).to_have_css("background-image", re.compile(r"\) 60%"))
    expect(tile(page, "n")).to_contain_text("GPU 2 is unhealthy (it fails its check")
    expect(
        page.locator("section", has=page.get_by_role("heading", name="Held but idle"))
    ).to_contain_text("half asleep")
    site.write(f"{idle}.xid", "31")
    visit(page, "nodes/n")
    expect(page.locator("section", has_text="Memory in use").locator("tbody tr")).to_contain_text(
        ["60%", "idle for", "uncorrectable ECC", "MIG 1g.5gb", "MIG 1g.5gb"]
    )
    failure = page.get_by_role("row", name="Xid 31")
    expect(failure).to_contain_text("GPU 1")
    expect(failure.get_by_role("link")).to_have_text(job)


def test_many_nodes_have_small_tiles_and_their_reasons_in_a_table(site, page):
    lab = Lab(nodes=0)
    for at in range(60):
        lab.join(NodeInfo(f"n{at}", 1000, GIB, (Gpu(0),), f"r{at // 20}"))
    changes = lab.cluster.apply(events.Drain("n7", "new disk")).changes
    changes.nodes.update(lab.nodes | changes.nodes)
    site.home.mkdir(mode=0o700)
    with closing(Store(site.home / "rota.db")) as store:
        store.commit(changes)
    site.server()
    site.agent("up", "--gpus", "2")
    page.goto(link(site))
    expect(page.locator("h1 + p")).to_have_text("Free now: 2 stand-in")
    expect(page.locator(".compact > a.node")).to_have_count(61)
    expect(page.locator("section", has_text="Out of service").locator("tbody tr")).to_contain_text(
        ["n0, n1, n10, n11, n12 and 54 more", "new disk"]
    )
    page.get_by_role("link", name="n7, unknown").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("n7")

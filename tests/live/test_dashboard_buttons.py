"""The buttons of a job's page: each says what it does, does only that, and is offered only if it may."""

import json

import pytest
from playwright.sync_api import expect

import rota
from tests.support.browser import sign_in, visit
from tests.support.live import gate, until


def buttons(page):
    return page.locator(".heading:has(h1) button")


def press(page, name):
    """Presses the button, and agrees to its question, which it returns."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name=name, exact=True).click()
    return asked[0]


def attempts(site, job):
    return [task.attempt for task in site.client.status(job).tasks]


def test_a_rerun_says_how_many_tasks_it_runs_and_runs_no_others(cluster, page, tmp_path):
    script = f"[ -e {tmp_path}/mended ] || case $ROTA_TASK_INDEX in 0) ;; 1) exit 3;; *) sleep 300;; esac"
    job = cluster.shell(script, array="0-9%1")
    until(lambda: attempts(cluster, job)[2])
    cluster.client.cancel(job)
    cluster.client.wait(job)
    (tmp_path / "mended").touch()
    main = visit(sign_in(page, cluster), f"jobs/{job}")
    expect(buttons(page)).to_have_text(
        ["Rerun 1 failed task", "Rerun 8 cancelled tasks", "Rerun all 10 tasks"]
    )
    page.get_by_role("button", name="Rerun 1 failed task").click()
    expect(buttons(page)).to_have_text(["Rerun 8 cancelled tasks", "Rerun all 10 tasks"])
    assert attempts(cluster, job) == [1, 2, 1, 0, 0, 0, 0, 0, 0, 0]
    page.get_by_role("button", name="Rerun main.7").click()
    expect(buttons(page)).to_have_text(["Rerun 7 cancelled tasks", "Rerun all 10 tasks"])
    assert attempts(cluster, job) == [1, 2, 1, 0, 0, 0, 0, 1, 0, 0]
    assert press(page, "Rerun 7 cancelled tasks") == f"Rerun 7 cancelled tasks of job {job}?"
    expect(main.get_by_role("heading", level=1)).to_contain_text("succeeded")
    assert attempts(cluster, job) == [1, 2, 2, 1, 1, 1, 1, 1, 1, 1]
    stale = """async (path) => {
        const { post } = await import("/ui/static/api.js");
        return post(path, { state: "failed" }).catch((error) => error.message);
    }"""
    assert page.evaluate(stale, f"/v1/jobs/{job}/retry") == f"job {job} has no failed task"


@pytest.mark.parametrize(
    ("gang", "offered", "ran"),
    [
        (True, ["Rerun all 2 tasks"], [2, 2]),
        (False, ["Rerun 1 failed task", "Rerun all 2 tasks"], [1, 2]),
    ],
)
def test_a_role_that_succeeded_runs_again_only_if_the_button_says_so(
    cluster, page, tmp_path, gang, offered, ran
):
    late = f"{gate(tmp_path / 'go')}; [ $ROTA_ATTEMPT = 2 ]"
    roles = {"prepare": {"command": ["true"]}, "train": {"command": ["sh", "-c", late]}}
    job = cluster.submit(
        "-f", cluster.write("two.yaml", json.dumps({"gang": gang, "roles": roles}))
    )
    until(lambda: cluster.client.status(job).counts["succeeded"])
    (tmp_path / "go").touch()
    cluster.client.wait(job)
    visit(sign_in(page, cluster), f"jobs/{job}")
    expect(buttons(page)).to_have_text(offered)
    expect(page.locator("td button")).to_have_count(0 if gang else 2)
    page.on("dialog", lambda dialog: dialog.accept())
    buttons(page).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("succeeded")
    assert attempts(cluster, job) == ran


def test_a_double_click_holds_and_single_tasks_are_held_and_released(cluster, page):
    blocker = cluster.shell("sleep 300", gpus=4)
    job = cluster.shell("true", gpus=4, array="0-3")
    visit(sign_in(page, cluster), f"jobs/{job}")
    for name, after in (("Hold main.2", "Release main.2"), ("Hold", "Release")):
        page.get_by_role("button", name=name, exact=True).click()
        # The second click of a double-click comes after the page has changed.
        page.get_by_role("button", name=after, exact=True).hover()
        expect(buttons(page).last).to_be_enabled()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    page.get_by_role("button", name="Release main.1").click()
    expect(page.get_by_role("button", name="Hold main.1")).to_be_enabled()
    kinds = [each["kind"] for each in cluster.json("events") if each["job"] == job]
    assert [each for each in kinds if each in ("job-held", "job-released")] == [
        "job-held",
        "job-held",
        "job-released",
    ]
    cluster.client.cancel(blocker)
    states = page.locator("td[data-label=State]")
    expect(states).to_have_text(["held", "succeeded", "held", "held"])
    page.get_by_role("button", name="Release held tasks").click()
    expect(states).to_have_text(["succeeded"] * 4)


def test_no_button_is_offered_that_would_be_refused(site, page):
    address, _ = site.listen()
    token = site.token("--user", "ada")
    ada = rota.Client(address, token)
    whole, in_part = (ada.submit(["true"], array="0-1").id for _ in range(2))
    as_ada = {"ROTA_SERVER": address, "ROTA_TOKEN": token}
    site.start("run", "--stdin", "--name", "piped", "--", "cat", env=as_ada)
    piped = until(lambda: ada.list(name="piped"))[0].id
    others = site.shell("true", array="0-1")
    site.rota("hold", whole, f"{in_part}.0")
    ada.cancel(piped)
    sign_in(page, site, env=as_ada)
    for job, offered in {
        whole: ["Cancel job"],
        in_part: ["Hold", "Cancel job", "Hold"],
        piped: [],
        others: [],
    }.items():
        main = visit(page, f"jobs/{job}")
        expect(main.get_by_role("heading", level=1)).to_contain_text(f"Job {job}")
        expect(main.get_by_role("button")).to_have_text(offered)

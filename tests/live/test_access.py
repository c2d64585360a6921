"""A server on the network: joining, tokens, and who may do what."""

import getpass
import json
import re
import warnings
from contextlib import closing, suppress
from unittest import SkipTest

import pytest
from hypothesis import given, settings
from hypothesis.errors import Unsatisfiable

import rota
from rota.server.listening import tls
from tests.support.live import Site, until
from tests.support.tls import request

QUEUES = "queues: {default: {admins: [steward]}, other: }"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("head"))) as site:
        site.address, site.join = site.listen("--config", site.write("queues.yaml", QUEUES))
        site.tokens = {name: site.token("--user", name) for name in ("ada", "grace", "steward")}
        yield site


def elsewhere(site):
    """Variables for another machine, which shares no state with the server."""
    return {"ROTA_HOME": str(site.folder / "elsewhere")}


def test_the_printed_command_joins_a_machine_and_login_joins_a_user(head, site):
    agent = head.agent("far", *head.join[1:], "--allow-root", env=elsewhere(site))
    login = head.rota("token", "create", "--user", getpass.getuser()).stdout.split()
    assert "logged in as" in site.rota(*login[1:]).stderr
    assert (site.home / "client.yaml").stat().st_mode & 0o077 == 0
    assert site.rota("run", "printenv", "ROTA_NODE").stdout == "far\n"
    assert not (site.home / "rota.db").exists()

    head.kill(agent)
    until(lambda: head.state_of("far") == "unknown")
    assert "already a node called far" in site.rota(*head.join, "--name", "far", code=1).stderr
    agent = head.agent("far", env=elsewhere(site))  # it remembers the server, and its own token

    [token] = [each["id"] for each in head.json("token", "list") if each["name"] == "far"]
    head.rota("token", "revoke", token)
    assert agent.wait() == 1
    assert "wrong or revoked" in (head.folder / "far.log").read_text()
    head.rota("node", "remove", "far")


def test_a_wrong_token_does_not_replace_a_nodes_own(head, site):
    head.kill(head.agent("steady", *head.join[1:], env=elsewhere(site)))
    until(lambda: head.state_of("steady") == "unknown")
    site.rota(
        "agent",
        "--name",
        "steady",
        "--server",
        head.address,
        "--token",
        head.tokens["ada"],
        env=elsewhere(site),
        code=1,
    )
    head.kill(head.agent("steady", env=elsewhere(site)))
    until(lambda: head.state_of("steady") == "unknown")
    head.rota("node", "remove", "steady")


def test_a_token_in_the_environment_is_not_stored_with_the_job(head, site):
    site.submit("true", env={"ROTA_SERVER": head.address, "ROTA_TOKEN": head.tokens["ada"]})
    assert not any(
        head.tokens["ada"].encode() in path.read_bytes() for path in head.home.glob("rota.db*")
    )


def test_secrets_are_stored_hashed_and_stop_working_when_revoked_or_expired(head):
    made, brief = (
        head.json("token", "create", "--user", "ada"),
        head.token("--user", "ada", "--expires", "0.5s"),
    )
    stored = b"".join(path.read_bytes() for path in head.home.glob("rota.db*"))
    assert made["token"][-48:].encode() not in stored
    assert rota.Client(head.address, made["token"]).nodes() is not None
    head.rota("token", "revoke", made["id"])
    with pytest.raises(rota.AccessError, match="revoked"):
        rota.Client(head.address, made["token"]).nodes()
    until(lambda: request(head, "GET", "/v1/nodes", brief)[0] == 401)


def test_nothing_is_sent_to_a_server_with_another_key(head, site):
    (own := site.folder / "own.pem").write_text(tls._self_signed())
    address, _ = site.listen("--tls-cert", own)
    assert rota.Client(address, site.token("--user", "ada")).nodes() == []
    with pytest.raises(rota.AccessError, match="nothing was sent"):
        rota.Client(address, head.tokens["ada"]).nodes()


def test_a_node_token_speaks_for_its_own_node_alone(head, site):
    join = ["agent", "--server", head.address, "--token", head.token("--node", "mine")]
    assert "this token is for the node mine" in site.rota(*join, "--name", "theirs", code=1).stderr
    as_user = ["agent", "--server", head.address, "--token", head.tokens["ada"]]
    assert "is for a person" in site.rota(*as_user, code=1).stderr


# What a user may ask about somebody else's job, or about the cluster. All else must be refused.
OPEN_TO_USERS = {
    ("get", "/v1/certificate"),
    *(("get", path) for path in ("/v1/openapi.json", "/v1/events", "/metrics", "/ui/data/cluster")),
    ("post", "/v1/dashboard-link"),
    *(
        ("get", f"/v1/{path}")
        for path in ("info", "nodes", "queues", "usage", "jobs", "jobs/{id}", "jobs/{id}/wait")
    ),
    *(("get", "/v1/jobs/{id}/why"), ("get", "/v1/top"), ("get", "/v1/waste")),
    *(("get", "/v1/overview"), ("get", "/v1/presets"), ("get", "/v1/starts")),
    *(("post", f"/v1/jobs{path}") for path in ("", "/batch", "/dry-run", "/edit")),
    ("put", "/v1/snapshots/{digest}"),
}


def test_every_route_refuses_strangers_other_users_and_nodes(head):
    job = (
        rota.Client(head.address, head.tokens["ada"])
        .submit(["echo", "hush"], env={"KEY": "hush"})
        .id
    )
    paths = json.loads(request(head, "GET", "/v1/openapi.json", head.tokens["ada"])[1])["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) > 20
    node, join = head.token("--node", "n"), head.join[-1]
    for method, path in [
        *routes,
        *(("get", path) for path in ("/v1/openapi.json", "/metrics", "/ui/data/cluster")),
        *(("get", f"/v1/{path}") for path in ("history", "jobs/{id}/master-secret")),
        *(("post", f"/v1/{path}") for path in ("join", "dashboard-link")),
    ]:

        def ask(token, method=method, path=path):
            target = re.sub(r"\{\w+\}", job, path) + "?timeout_s=0"
            bodies = {"{id}": '{"name": "x"}', "signal": '{"number": 1}'}
            body = bodies.get(path.strip("/").rpartition("/")[2], '{"tasks": {"main": 2}}')
            return request(head, method.upper(), target, token, body)

        assert (ask(None)[0], ask(f"{node[:-1]}x")[0]) == (401, 401), path
        if path.startswith("/v1/master/"):
            assert {ask(token)[0] for token in (node, join, head.tokens["ada"])} == {401}, path
            continue
        assert (ask(node)[0] == 403) == (path != "/v1/info"), path
        assert (ask(join)[0] == 403) == (path not in ("/v1/info", "/v1/join")), path
        status, answer = ask(head.tokens["grace"])
        assert ask(head.tokens["grace"], path=f"/{path}/")[0] == 403 or status != 403, path
        assert (status == 403) == ((method, path) not in OPEN_TO_USERS), path
        assert b"hush" not in answer
    grace = rota.Client(head.address, head.tokens["grace"])
    for action in ("cancel", "hold", "release", "requeue", "retry"):
        assert isinstance(grace.edit_many(action, [job])[job], rota.AccessError)
    assert head.client.status(job).state == "waiting"
    assert request(head, "GET", "/v1/absent", head.tokens["ada"]) == (404, b'{"error":"Not Found"}')
    assert request(head, "GET", "/health") == (200, b'{"status":"ok"}')


def test_a_queues_administrator_manages_its_jobs_and_no_others(head):
    ada, steward = (rota.Client(head.address, head.tokens[name]) for name in ("ada", "steward"))
    own, foreign = ada.submit(["x"], env={"KEY": "hush"}).id, ada.submit(["x"], queue="other").id
    assert list(steward.logs(own)) == []
    assert "hush" not in repr([steward.status(own), head.client.status(own)])
    assert steward.cancel(own).reason == "cancelled by steward"
    with pytest.raises(rota.AccessError, match="is ada's"):
        steward.cancel(foreign)


def test_a_repeated_submission_is_one_job(head):
    body, key = '{"roles": [{"name": "r", "command": ["x"]}]}', {"Idempotency-Key": "once"}
    ids = [
        json.loads(request(head, "POST", "/v1/jobs", head.tokens[name], body, key)[1])["id"]
        for name in ("ada", "ada", "grace")
    ]
    assert ids[0] == ids[1] != ids[2]


def test_bombs_and_oversized_bodies_are_refused(head):
    admin = head.token("--admin", "boss")
    bomb = "a: &a [x,x,x,x,x,x,x,x]\n" + "".join(
        f"{new}: &{new} [{f'*{old},' * 8}]\n"
        for old, new in zip("abcdefghi", "bcdefghij", strict=True)
    )
    for method, path, body, headers, status in [
        ("PUT", "/v1/config", json.dumps({"text": bomb}), {}, 400),
        ("POST", "/v1/jobs", '{"roles":' + "[" * 100_000, {}, 400),
        ("POST", "/v1/jobs", "{}", {"Content-Length": str(10**10)}, 413),
        ("PUT", f"/v1/snapshots/{'0' * 64}", "x", {"Content-Length": str(10**10)}, 413),
        ("PUT", f"/v1/snapshots/{'0' * 64}", "not what the digest says", {}, 400),
    ]:
        assert request(head, method, path, admin, body, headers)[0] == status


def test_generated_requests_find_no_server_error(site):
    import schemathesis  # slow to import, and only this test needs it

    site.address, _ = site.listen()  # with no node, so nothing that is submitted can run
    token = site.token("--admin", "boss")
    site.submit("true")
    document = json.loads(request(site, "GET", "/v1/openapi.json", token)[1])
    del document["paths"]["/v1/shutdown"]
    for result in schemathesis.openapi.from_dict(document).get_all_operations():
        for mode in schemathesis.GenerationMode:

            @settings(max_examples=5)
            @given(result.ok().as_strategy(generation_mode=mode))
            def try_one(case):
                if case.path.endswith(("/wait", "/logs", "/events")):
                    case.query = {**(case.query or {}), "timeout_s": 0}
                with warnings.catch_warnings(action="ignore"):
                    response = case.call(
                        f"https://{site.address}",
                        headers={"Authorization": f"Bearer {token}"},
                        verify=False,
                    )
                assert response.status_code < 500, response.text

            with suppress(Unsatisfiable, SkipTest):  # a route with no input has no wrong input
                try_one()
    assert "Traceback" not in (site.folder / "server.log").read_text()


def test_an_owner_cannot_release_a_task_that_an_administrator_holds(head):
    owner = rota.Client(head.address, head.tokens["ada"])
    job = owner.submit(["true"], array="0-2", hold=True).id
    head.client.hold(f"{job}.1")
    owner.release(job)
    owner.hold(f"{job}.1")
    with pytest.raises(rota.AccessError, match="an administrator holds"):
        owner.release(f"{job}.1")
    assert [task.held for task in owner.status(job).tasks] == [False, True, False]
    head.client.release(job)
    assert not any(task.held for task in owner.status(job).tasks)
    owner.cancel(job)


def test_a_session_ends_with_its_token(head):
    token = head.token("--user", "brief", "--expires", "6s")
    link = request(head, "POST", "/v1/dashboard-link", token, '{"host": "127.0.0.1"}')[1]
    signed_in = request(head, "POST", "/ui/sign-in", None, link)[1]
    secret = json.loads(signed_in)["secret"]
    until(lambda: request(head, "GET", "/v1/info", token)[0] == 401, every_s=0.5)
    assert request(head, "GET", "/v1/info", secret)[0] == 401

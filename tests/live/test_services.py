"""Services, called with real clients through the real gateway."""

import os
import shutil
import signal
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from hashlib import sha256

import httpx
import psutil
import pytest

from tests.support import manual, recipes
from tests.support.live import Site, is_alive, until
from tests.support.needs import PROJECT, require

COMMAND = [sys.executable, str(PROJECT / "tests/support/service.py"), "{port.http}"]
QUICK = {
    "rota.model.services.SILENCE_PATIENCE_S": 3,
    "rota.gateway.services._CHECK_EVERY_S": 0.3,
}
CONFIG = "teams: {vision: [bo]}\n"


def submit(site, *options, **how):
    id = site.submit("--service", "--port", "http", *options, "--", *COMMAND, **how)
    return id, site.json("status", id)["url"]


def get(url, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    headers |= options.pop("headers", {})
    return httpx.get(url, headers=headers, trust_env=False, timeout=60, **options)


def is_refused(url, token, status=403):
    with suppress(httpx.TransportError):  # one that is under way as its leave ends is cut off
        return get(url, token).status_code == status


def chat(url, token, prompt):
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=token, max_retries=0, timeout=60)
    messages = [{"role": "user", "content": prompt}]
    for chunk in client.chat.completions.create(model="m", messages=messages, stream=True):
        yield chunk.choices[0].delta.content.strip()


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("services"))) as site:
        config = site.write("queues.yaml", CONFIG)
        site.address, _ = site.listen("--config", config, env=site.constants(QUICK))
        for node in ("n1", "n2"):
            site.agent(node, "--cpus", "4", "--gpus", "1", "--allow-root")
        site.own = site.token("--user", site.client.whoami())
        site.bo, site.cy = site.token("--user", "bo"), site.token("--user", "cy")
        yield site


@pytest.fixture
def lab(two_nodes, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield two_nodes
    two_nodes.clear()
    for node in ("n1", "n2"):
        two_nodes.client.resume(node)


def causes(site, id):
    return [each.cause for task in site.client.status(id).tasks for each in task.attempts]


@contextmanager
def kept_awake(url, token):
    """Calls all the time, so that a slow test is not taken for an idle service."""

    def call():
        while not is_over.wait(0.1):
            with suppress(httpx.HTTPError):
                get(url, token)

    is_over = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(call)
        try:
            yield
        finally:
            is_over.set()


def test_the_openai_client_streams_through_a_kill_a_drain_and_an_idle_stop(lab):
    id, url = submit(lab, "-g", "1", "--check", "/health", "--share", "vision", "--idle", "3s")
    with kept_awake(url, lab.bo):
        pid, *rest = chat(url, lab.bo, "pid one two")
        assert rest == ["one", "two"]

        os.kill(int(pid), signal.SIGKILL)
        until(lambda: not is_alive(pid))
        stream = chat(url, lab.bo, "pid node wait:go done")
        new_pid, node = next(stream), next(stream)
        assert new_pid != pid

        lab.client.drain(node)
        until(lambda: has_to_wait(url, lab))
        assert is_alive(new_pid)
        lab.write("go", "")
        assert [*stream] == ["wait:go", "done"]
        assert {node, *chat(url, lab.bo, "node")} == {"n1", "n2"}
        lab.client.resume(node)

    until(lambda: (job := lab.client.status(id)).reason_code == "idle" and job.state == "waiting")
    assert [each.used.gpus for each in lab.client.nodes()] == [0, 0]
    assert causes(lab, id)[-3:] == ["exited", "preempted", "idle"]
    assert [*chat(url, lab.bo, "awake again")] == ["awake", "again"]
    assert lab.client.status(id).url == url


def has_to_wait(url, lab):
    """Whether a new request has to wait, as the only task is leaving."""
    try:
        httpx.get(url, headers={"Authorization": f"Bearer {lab.bo}"}, timeout=1)
    except httpx.TimeoutException:
        return True


def test_the_manuals_served_model(site):
    require(shutil.which("jq"), "jq")
    site.listen("--config", site.write("queues.yaml", CONFIG))
    site.agent("n1", "--cpus", "1", "--gpus", "1", "--allow-root")
    shutil.copy(PROJECT / "examples/model_server.py", site.folder)
    token = site.token("--user", site.client.whoami())
    site.env |= {"HOME": str(site.folder), "no_proxy": "127.0.0.1", "ROTA_TOKEN": token}
    site.env["ROTA_SERVER"] = str(site.home / "rota.sock")
    recipes.type_in(site, manual.text_of("guides/services.md"))


def test_only_the_owner_and_those_it_is_shared_with_get_through(lab):
    id, url = submit(lab, "--share", "vision")
    admin, node = lab.token("--admin", "di"), lab.token("--node", "n9")
    tokens = [lab.own, lab.bo, lab.cy, admin, node, lab.bo[:-1] + "x", "sk-1", None]
    assert [get(url, each).status_code for each in tokens] == [
        200,
        200,
        403,
        403,
        401,
        401,
        401,
        401,
    ]
    assert "is not shared with cy" in get(url, lab.cy).json()["error"]

    lab.rota("update", id, "--share", "cy")
    lab.rota("update", id, "--name", "other")
    assert get(url, lab.cy).status_code == 200
    changes = [it["text"] for it in lab.json("events", "--job", id) if it["kind"] == "job-changed"]
    assert [each.split()[3] for each in changes] == ["sharing", "name"]
    until(lambda: is_refused(url, lab.bo))
    lab.rota("update", id, "--share", "none")
    until(lambda: is_refused(url, lab.cy))
    lab.rota("cancel", id)
    lab.client.wait(id)
    until(lambda: is_refused(url, lab.own, 404))


def test_a_refused_request_does_not_wake_a_service(lab):
    id, url = submit(lab, "--idle", "1s")
    until(lambda: lab.client.status(id).reason_code == "idle")
    assert get(url, lab.cy).status_code == 403
    assert get(url, lab.own).status_code == 200
    kinds = [each["kind"] for each in lab.json("events", "--job", id)]
    assert kinds.count("job-woken") == 1


def test_a_batch_job_calls_with_its_own_token(lab):
    _, url = submit(lab)
    call = f"import httpx, os; print(httpx.get('{url}', timeout=60, trust_env=False, headers="
    call += "{'Authorization': 'Bearer ' + os.environ['ROTA_JOB_TOKEN']}).status_code)"
    assert lab.rota("run", "--access", "--", sys.executable, "-c", call).stdout == "200\n"


def test_a_service_sees_who_calls_and_never_their_token(lab):
    id, url = submit(lab, "--share", "all")
    sent = {
        "X-Api-Key": lab.cy,
        "X-Rota-User": "root",
        "X_Rota_User": "root",
        "Cookie": "a=b",
        "X-Own": "1",
    }
    seen = get(f"{url}/a%20b?c=d", lab.cy, headers=sent).json()
    assert (seen["path"], seen["headers"]["X-Rota-User"]) == ("/a%20b?c=d", "cy")
    assert (seen["headers"]["X-Own"], seen["headers"]["X-Forwarded-Prefix"]) == ("1", f"/{id}")
    assert not [it for it in seen["headers"].values() if it in ("root", "a=b") or "rota-" in it]
    assert get(f"{url}/?key={lab.cy}", lab.cy).status_code == 400


def test_a_services_pages_have_an_origin_of_their_own(lab):
    id, url = submit(lab)
    answer = get(f"{url}/moved", lab.own)
    assert httpx.URL(url).port != int(lab.address.rpartition(":")[2])
    assert answer.headers["location"] == f"/{id}/login?next=1"
    policy = answer.headers["content-security-policy"]
    assert policy.startswith("sandbox")
    assert "allow-same-origin" not in policy
    assert "set-cookie" not in answer.headers


def test_revoking_a_token_ends_its_stream_and_the_service_sees_that(lab):
    _, url = submit(lab, "--share", "ed")
    stream = chat(url, lab.token("--user", "ed"), "first wait:never")
    assert next(stream) == "first"
    lab.client.revoke_tokens("ed")
    with pytest.raises(Exception, match=r"(?i)connection|peer closed"):
        next(stream)
    until((lab.folder / "caller-left").exists)


def test_three_tasks_share_requests_and_one_that_stops_answering_is_restarted(lab):
    id, url = submit(lab, "-n", "3", "--check", "health")
    until(lambda: lab.client.status(id).service.ready == 3)
    pids = [get(url, lab.own).json()["pid"] for _ in range(6)]
    assert sorted(map(pids.count, {*pids})) == [2, 2, 2]
    assert "3 of 3 tasks ready" in lab.rota("status", id).stdout

    lab.write(f"sick-{pids[0]}", "")
    until(lambda: lab.client.status(id).service.ready == 2)
    assert pids[0] not in [get(url, lab.own).json()["pid"] for _ in range(4)]
    until(lambda: "stalled" in causes(lab, id) and lab.client.status(id).service.ready == 3)
    assert [is_alive(each) for each in pids[:3]] == [False, True, True]
    assert "it answers /health with 503" in lab.rota("status", id).stdout


def test_a_slow_start_is_waited_for(lab):
    """Another service is restarted meanwhile, so the patience for a silent task has passed."""
    (lab.folder / "slow").mkdir()
    lab.write("slow/sick", "")
    slow, url = submit(lab, "--check", "/health", cwd=lab.folder / "slow")
    lab.client.wait(slow, until="started")
    other, others_url = submit(lab, "--check", "/health")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(get, url, lab.own)
        lab.write(f"sick-{get(others_url, lab.own).json()['pid']}", "")
        until(lambda: "stalled" in causes(lab, other))
        assert not waiting.done()
        (lab.folder / "slow/sick").unlink()
        assert waiting.result().status_code == 200
    assert causes(lab, slow) == [None]


def test_large_bodies_upgrades_and_untidy_requests(lab):
    _, url = submit(lab)
    body, own = os.urandom(4_000_000).hex().encode(), {"Authorization": f"Bearer {lab.own}"}
    with httpx.Client(headers=own, timeout=60) as client:
        for _ in range(2):
            assert client.put(url, content=body).content == sha256(body).hexdigest().encode() + body
        assert client.get(url.rpartition("/")[0]).status_code == 404
        assert client.get(url + "0000").status_code == 404

    place = httpx.URL(url)

    def ask(data):
        connection = socket.create_connection((place.host, place.port), 60)
        connection.sendall(data.encode())
        return connection

    head = f"GET {place.path}/socket HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {lab.own}\r\n"
    with (
        ask(f"{head}Upgrade: websocket\r\nConnection: upgrade\r\n\r\n") as raw,
        raw.makefile("rwb", 0) as talk,
    ):
        assert b" 101 " in b"".join(iter(talk.readline, b"\r\n"))
        talk.write(b"hello\n")
        assert talk.readline() == b"HELLO\n"
    with ask(f"{head}Upgrade: h2c\r\nConnection: upgrade\r\n\r\n") as raw:
        assert raw.recv(100).split()[1] == b"502"
    assert httpx.put(f"{url}/small", content=body * 4, headers=own, timeout=60).status_code == 413
    for data, status in {
        "nonsense\r\n\r\n": b"400",
        head + "X: " + "y" * 200_000: b"431",
        "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n": b"405",
    }.items():
        with ask(data) as raw:
            assert raw.recv(100).split()[1] == status
    assert "Traceback" not in (lab.folder / "server.log").read_text()


def test_a_request_waits_only_up_to_the_bound_and_is_told_why(site):
    site.server(env=site.constants({"rota.model.services.REQUEST_PATIENCE_S": 1}))
    site.agent("n1", "--cpus", "1")
    assert "is held" in get(submit(site, "--hold")[1]).json()["error"]
    _, url = submit(site, "--begin", "1h")
    answer = get(url)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "5")
    assert "has not answered within 1s: it " in answer.json()["error"]


def test_on_a_personal_cluster_the_kernel_vouches_for_programs_but_not_for_pages(site):
    site.rota("up", "--cpus", "2")
    _, url = submit(site)
    assert get(url, "any key").json()["headers"].get("Authorization") is None
    for sent in ({"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "example.org"}):
        assert get(url, headers=sent).status_code == 401


def test_the_address_outlasts_the_gateway_the_server_and_the_agent(site):
    server, agent = site.server(), site.agent("n1", "--cpus", "2")
    id, url = submit(site, "--check", "/health")
    sleeper, sleepers_url = submit(site, "--idle", "1s")
    pid = get(url).json()["pid"]
    until(lambda: site.client.status(sleeper).reason_code == "idle")

    [gateway] = psutil.Process(server.pid).children()
    gateway.kill()
    until(lambda: not is_alive(gateway.pid))
    assert get(url).json()["pid"] == pid

    [gateway] = psutil.Process(server.pid).children()
    site.kill(server)
    site.kill(agent)
    until(lambda: not is_alive(gateway.pid))
    site.server()
    until(lambda: site.client.status(id).url == url)
    site.agent("n1", "--cpus", "2")
    assert get(url).json()["pid"] == pid
    assert site.client.status(sleeper).reason_code == "idle"
    assert get(sleepers_url).status_code == 200


def test_beyond_loopback_the_address_has_tls_that_a_client_can_check(site):
    """Any address of 127/8 but the usual one stands for the network."""
    address, join = site.listen(at="127.0.0.2:0")
    site.agent("n1", "--cpus", "1", "--allow-root", *join[1:])
    _, url = submit(site)
    token = site.token("--user", site.client.whoami())
    as_user = {"ROTA_SERVER": address, "ROTA_TOKEN": token}
    assert url.startswith("https://127.0.0.2:")
    assert site.rota("token", "show", env=as_user).stdout.strip() == token
    trusted = site.rota("certificate", env=as_user).stdout
    assert "PRIVATE" not in trusted
    context = ssl.create_default_context(cadata=trusted)
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13
    assert get(url, token, verify=context).status_code == 200


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--check", "/health"], "add --service, with a --port"),
        (["--service", "--idle", "5m"], "add --port http"),
        (["--service", "--array", "0-3"], "--service cannot go with --array"),
        (["--service", "--every", "1h"], "--service cannot go with --every"),
        (["--service", "--port", "http", "--check", "http://x/y"], "give a path"),
        (["--port", "http=70000"], "1 to 65,535"),
        (["--port", "8000", "--port", "8001"], "two ports are called http"),
    ],
)
def test_options_that_do_not_fit_are_refused(lab, options, said):
    assert said in lab.rota("submit", *options, "--", "true", code=2).stderr


def test_a_port_can_be_fixed_and_a_mistyped_team_is_pointed_out(lab):
    for written in ("http=18765", "18765"):
        assert lab.rota("run", "--port", written, "--", "echo", "{port.http}").stdout == "18765\n"
    done = lab.rota(
        "submit", "--service", "--port", "http", "--hold", "--share", "visoin,bo", "--", "true"
    )
    assert "'visoin', which is no team or user" in done.stderr
    assert "'bo'" not in done.stderr


def test_a_service_that_waits_for_room_is_not_idle(lab):
    """One that was submitted later falls asleep meanwhile."""
    blocker = lab.submit("-n", "2", "-g", "1", "--", "sleep", "600")
    id, url = submit(lab, "-g", "1", "--idle", "1s")
    other, _ = submit(lab, "--idle", "1s")
    until(lambda: lab.client.status(other).reason_code == "idle")
    assert lab.client.status(id).reason_code != "idle"
    lab.client.cancel(blocker)
    assert get(url, lab.own).status_code == 200


def test_no_request_goes_to_another_process_that_has_taken_the_port(site):
    site.server(env=site.constants({"rota.model.services.REQUEST_PATIENCE_S": 1}))
    site.agent("n1", "--cpus", "1")
    job = site.client.submit(["sleep", "600"], service=True, ports=["http"])
    site.client.wait(job.id, until="started")
    [port] = until(lambda: site.client.status(job.id).tasks[0].attempts[0].ports["http"])
    until(lambda: "nothing listens" in get(job.url).text)
    with socket.create_server(("127.0.0.1", port)):
        until(lambda: "a process that is not the task's listens" in get(job.url).text)


def test_a_teammate_forwards_a_sleeping_service_and_another_user_cannot(lab):
    id, _ = submit(lab, "--share", "vision", "--idle", "1s")
    until(lambda: lab.client.status(id).reason_code == "idle")
    as_cy = {"ROTA_SERVER": lab.address, "ROTA_TOKEN": lab.cy}
    assert "not shared with cy" in lab.rota("forward", id, env=as_cy, code=1).stderr

    forward = lab.start("forward", id, env={**as_cy, "ROTA_TOKEN": lab.bo})
    near = forward.stdout.readline().strip()
    assert [*chat(near, "none", "one two")] == ["one", "two"]
    seen = get(f"{near}/page", lab.bo).json()
    assert (seen["path"], seen["headers"]["X-Rota-User"]) == ("/page", "bo")
    assert "Authorization" not in seen["headers"]
    assert get(near, "its-own").json()["headers"]["Authorization"] == "Bearer its-own"
    assert get(f"{near}/moved").headers["set-cookie"] == "a=b"
    lab.client.cancel(id)
    assert "cancelled" in forward.communicate(timeout=60)[1]


def test_a_mistyped_check_is_shown_and_mended_at_the_same_address(lab):
    id, url = submit(lab, "--check", "/moved/nowhere", "--idle", "1h")
    until(lambda: "it answers /moved/nowhere with 404" in lab.rota("status", id).stdout)
    said = lab.rota("update", id, "--check", "/health", "--idle", "never", "--share", "visoin")
    assert "'visoin', which is no team" in said.stderr
    assert (get(url, lab.own).status_code, lab.client.status(id).service.idle_s) == (200, None)

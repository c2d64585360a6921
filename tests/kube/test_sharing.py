from collections import Counter

from tests.support.kubernetes import node, path_of, pod
from tests.support.live import until

SPEECH = {"rota/queue": "speech"}


def gang(name, size, gpus, **more):
    labels = {"rota/gang": name, "rota/gang-size": str(size)}
    return [pod(f"{name}-{index}", gpus, labels=labels, **more) for index in range(size)]


def indexed_job(name, size, gpus):
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {**spec, "template": {"spec": pod(name, gpus)["spec"]}},
    }


def owners(names):
    return Counter(name.partition("-")[0] for name in names)


def test_queues_get_their_shares_by_label_or_namespace_and_under_their_acl(fleet):
    fleet.create(*(pod(f"speech-{at}", 1, labels=SPEECH) for at in range(8)))
    fleet.create(*(pod(f"vision-{at}", 1, namespace="vision") for at in range(8)))
    fleet.create(*(pod(name, labels={"rota/queue": name}) for name in ("closed", "vison")))
    assert "ns:default" in fleet.why_pending("closed")
    assert "vision" in fleet.why_pending("vison")
    fleet.add_nodes(count=1, gpus=8)
    assert owners(fleet.until_bound(8)) == {"vision": 6, "speech": 2}

    waiting = next(
        each for each in fleet.client.list(ended=False) if each.name == "vision/vision-7"
    )
    assert (waiting.user, waiting.queue, waiting.state) == ("ns:vision", "root.vision", "waiting")
    assert "GPU" in fleet.rota("why", waiting.id).stdout
    assert "ns:vision" in fleet.rota("usage").stdout
    assert "speech" in fleet.rota("queues").stdout
    fleet.client.cancel(waiting.id)
    until(lambda: "vision-7" not in fleet.plane.pods())


def test_two_gangs_never_split_the_cluster(fleet):
    fleet.add_nodes(count=4, gpus=8)
    first, second = gang("first", 3, 8), gang("second", 3, 8)
    fleet.create(first[0], second[0], first[1], second[1])
    assert "waits for 1 more pod" in fleet.why_pending("second-1")
    fleet.create(first[2], second[2])
    fleet.until_bound(3)
    fleet.until_seen()
    assert owners(fleet.bound()) == {"first": 3}
    for each in first:
        fleet.report(each, "Succeeded")
    until(lambda: owners(fleet.bound()) == {"second": 3})


def test_an_indexed_job_is_a_gang_of_its_parallelism(fleet):
    fleet.add_nodes(count=4, gpus=8)
    jobs = {name: indexed_job(name, 3, 8) for name in ("one", "two")}
    fleet.create(*jobs.values())
    until(lambda: len(fleet.plane.pods()) == 6)
    for _ in jobs:
        fleet.until_bound(3)
        fleet.until_seen()
        [(name, count)] = owners(bound := fleet.bound()).items()
        assert count == 3
        for each in bound:
            fleet.report(fleet.plane.pods()[each], "Succeeded")
        path = path_of(jobs[name])
        until(lambda path=path: "completionTime" in fleet.plane.call("GET", path)["status"])
    until(
        lambda: (
            [each.state for each in fleet.client.list(limit=50) if each.name[8:] in jobs]
            == ["succeeded"] * 2
        )
    )


def test_a_queue_takes_back_its_guarantee_by_eviction_and_budgets_hold(fleet):
    fleet.add_nodes(count=1, gpus=4)
    borrowers = [pod(f"b{at}", 1, labels={"keep": str(at > 0)}) for at in range(4)]
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
    fleet.create(
        {**budget, "spec": {"minAvailable": 3, "selector": {"matchLabels": {"keep": "True"}}}}
    )
    fleet.create(*borrowers)
    fleet.until_bound(4)
    for each in borrowers:
        fleet.report(each, "Running")
    until(lambda: fleet.plane.call("GET", path_of(budget))["status"]["currentHealthy"] == 3)
    fleet.create(pod("owner", 1, namespace="vision"))
    [victim] = until(fleet.going)
    assert victim["metadata"]["name"] == "b0"
    assert "EvictionByEvictionAPI" in str(victim["status"]["conditions"])
    fleet.why_pending("owner")
    fleet.remove(victim)
    assert (fleet.node_of("owner"), fleet.going()) == ("n0", [])


def test_a_higher_priority_goes_first_and_preempts_unless_it_says_never(fleet):
    for name, policy in (("urgent", "PreemptLowerPriority"), ("polite", "Never")):
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10**9}
        fleet.create({**kind, "metadata": {"name": name}, "preemptionPolicy": policy})
    fleet.add_nodes(count=1, gpus=1)
    fleet.create(first := pod("first", 1), pod("second", 1))
    fleet.node_of("first")
    fleet.create(polite := pod("polite", 1, priorityClassName="polite"))
    fleet.why_pending("polite")
    assert fleet.going() == []
    fleet.remove(first)
    assert fleet.until_bound(1) == {"polite": "n0"}
    fleet.remove(polite)
    fleet.node_of("second")
    fleet.create(pod("urgent", 1, priorityClassName="urgent"))
    fleet.remove(*until(fleet.going))
    assert fleet.until_bound(1) == {"urgent": "n0"}


def test_a_gang_that_only_partly_binds_is_rolled_back(fleet):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    named = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "refuse"}}
    refusal = {
        "matchConstraints": {"resourceRules": [{**rule, "resources": ["pods/binding"]}]},
        "validations": [{"expression": "request.name != 'cursed-1'", "message": "not this one"}],
    }
    for kind, plural, spec in (
        ("ValidatingAdmissionPolicy", "policies", refusal),
        (
            "ValidatingAdmissionPolicyBinding",
            "policybindings",
            {"policyName": "refuse", "validationActions": ["Deny"]},
        ),
    ):
        path = f"/apis/{named['apiVersion']}/validatingadmission{plural}"
        fleet.plane.call("POST", path, {**named, "kind": kind, "spec": spec})
    fleet.create(*(pods := gang("cursed", 2, 8)))
    probe = {"metadata": {"name": "cursed-1"}, "target": {"name": "n0"}}
    until(
        lambda: (
            fleet.plane.request("POST", f"{path_of(pods[1])}/binding?dryRun=All", probe)[0] >= 400
        )
    )
    fleet.add_nodes(node("n0", 16))
    assert [each["metadata"]["name"] for each in until(fleet.going)] == ["cursed-0"]
    until(lambda: "not this one" in fleet.why_pending("cursed-1"))


def test_a_gang_is_whole_though_an_earlier_one_had_its_name(fleet):
    fleet.add_nodes(count=2, gpus=8)
    fleet.create(*(old := gang("g", 2, 8)))
    fleet.until_bound(2)
    for each in old:
        fleet.report(each, "Succeeded", 0)
    fleet.create(pod("other", 8))
    fleet.node_of("other")
    fleet.create(*(pod(f"new-{at}", 8, labels=old[0]["metadata"]["labels"]) for at in range(2)))
    assert fleet.why_pending("new-0") == fleet.why_pending("new-1")


def test_odd_pods_stop_neither_the_server_nor_a_node(fleet):
    fleet.add_nodes(count=1)
    huge = pod("huge", schedulerName="other")
    huge["spec"]["containers"][0]["args"] = ["<" * 1_450_000]
    owned = pod("owned", labels={"rota/gang-size": "2"})
    owned["metadata"] |= {
        "annotations": {"batch.kubernetes.io/job-completion-index": "0"},
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "a\n"}],
    }
    fleet.create(huge, owned, {**owned, "metadata": {**owned["metadata"], "name": "twin"}})
    fleet.create(*(turned_away := [pod(f"t{at}", nodeName="n0") for at in range(6)]))
    until(lambda: len(fleet.client.list(ended=False)) == 7)
    for each in turned_away:
        fleet.patch(each, "/status", status={"phase": "Failed", "reason": "OutOfcpu"})
    until(lambda: len(fleet.client.list(ended=False)) == 1)
    assert fleet.state_of("n0") == "online"

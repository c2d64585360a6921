import pytest

from tests.support.kubernetes import GPU, container, node, pod
from tests.support.live import until

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def terms(*expressions, kind="matchExpressions"):
    rules = [{"key": key, "operator": how, "values": values} for key, how, *values in expressions]
    return {"nodeSelectorTerms": [{kind: [each]} for each in rules]}


def on_nodes(*expressions, **how):
    return {"nodeAffinity": {REQUIRED: terms(*expressions, **how)}}


def test_selectors_affinity_and_taints_choose_the_node(fleet):
    taint = {"key": "team", "value": "x", "effect": "NoSchedule"}
    fleet.add_nodes(
        node("ssd", labels={"disk": "ssd", "year": "2020", "topology.kubernetes.io/zone": "z1"}),
        node("new", labels={"disk": "hdd", "year": "2026"}),
        node("bare"),
        node("tainted", labels={"disk": "nvme"}, spec={"taints": [taint]}),
    )
    nvme = {"nodeSelector": {"disk": "nvme"}}
    expected = {
        "ssd": [
            {"nodeSelector": {"disk": "ssd"}},
            {"affinity": on_nodes(("disk", "In", "tape"), ("year", "Lt", "2021"))},
        ],
        "new": [
            {"affinity": on_nodes(("year", "Gt", "2021"))},
            {"affinity": on_nodes(("metadata.name", "In", "new"), kind="matchFields")},
        ],
        "bare": [
            {"affinity": on_nodes(("disk", "DoesNotExist"))},
            {"affinity": on_nodes(("disk", "NotIn", "ssd", "hdd"))},
        ],
        "tainted": [
            {**nvme, "tolerations": [taint]},
            {**nvme, "tolerations": [{"operator": "Exists"}]},
        ],
    }
    fleet.create(pod("intolerant", **nvme, tolerations=[{**taint, "value": "y"}]))
    for name, specs in expected.items():
        fleet.create(*(pod(f"{name}-{at}", **spec) for at, spec in enumerate(specs)))
    assert fleet.until_bound(8) == {f"{name}-{at}": name for name in expected for at in (0, 1)}
    assert "taint" in fleet.why_pending("intolerant")
    assert {each.name: each.rack for each in fleet.client.nodes()}["ssd"] == "z1"


def test_a_pod_waits_for_a_node_that_is_uncordoned_or_ready_or_added(fleet):
    cordoned, ailing = (
        node("cordoned", 1, spec={"unschedulable": True}),
        node("ailing", 1, ready="False"),
    )
    fleet.add_nodes(cordoned, ailing)
    fleet.create(pod("a", 1), pod("b", 1), pod("large", 8))
    assert fleet.why_pending("a").startswith("job ")
    fleet.why_pending("large")
    assert fleet.plane.pods()["large"]["status"]["conditions"][0]["reason"] == "Unschedulable"
    fleet.patch(cordoned, spec={"unschedulable": False})
    assert fleet.until_bound(1) == {"a": "cordoned"}
    fleet.patch(ailing, "/status", status=node("")["status"] | {"capacity": {GPU: "1"}})
    assert fleet.node_of("b") == "ailing"
    fleet.add_nodes(node("added", 8))
    assert fleet.node_of("large") == "added"


@pytest.mark.parametrize(
    ("room", "spec"),
    [
        ({"pods": "2"}, {}),
        ({"cpu": "2500m"}, {"initContainers": [container("first", "1")]}),
        ({"cpu": "2"}, {"initContainers": [container("beside", ".6", restartPolicy="Always")]}),
        (
            {"example.com/dongle": "2"},
            {"containers": [container(limits={"example.com/dongle": "1"})]},
        ),
        (
            {"ephemeral-storage": "2Gi"},
            {"containers": [container(limits={"ephemeral-storage": "1e9"})]},
        ),
        ({"memory": "2Gi"}, {"containers": [container(limits={"memory": "1G"})]}),
    ],
)
def test_a_node_holds_what_kubernetes_would_let_it_with_others_pods_counted(fleet, room, spec):
    fleet.add_nodes(node("only", **room))
    foreign = pod("foreign", **spec, schedulerName="other", nodeName="only")
    fleet.create(foreign, pod("p1", **spec), pod("p2", **spec))
    fleet.why_pending("p2")
    assert fleet.node_of("p1") == "only"
    fleet.report(foreign, "Succeeded")
    assert fleet.node_of("p2") == "only"


def test_overhead_counts_and_allocatable_is_what_there_is(fleet):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}}
    fleet.create({**runtime, "handler": "vm", "overhead": {"podFixed": {"cpu": "1"}}})
    small = node("small")
    small["status"]["allocatable"] = {**small["status"]["capacity"], "cpu": "2"}
    fleet.add_nodes(small)
    fleet.create(*(pod(name, runtimeClassName="vm") for name in ("p1", "p2")))
    fleet.why_pending("p2")
    assert fleet.until_bound(1) == {"p1": "small"}


def test_a_host_port_is_given_once_on_each_node(fleet):
    def listening(name, protocol="TCP", **more):
        ports = [{"containerPort": 80, "hostPort": 8080, "protocol": protocol}]
        return pod(name, containers=[container(ports=ports)], **more)

    fleet.add_nodes(count=2)
    fleet.create(listening("foreign", schedulerName="other", nodeName="n0"))
    fleet.create(listening("p1"), listening("p2"), listening("udp", "UDP"))
    assert "8080" in fleet.why_pending("p2")
    assert (fleet.node_of("p1"), "udp" in fleet.until_bound(3)) == ("n1", True)


def test_a_gated_pod_waits_until_its_gate_is_lifted(fleet):
    fleet.add_nodes(count=1)
    fleet.create(gated := pod("gated", schedulingGates=[{"name": "example.com/hold"}]))
    fleet.until_seen()
    assert fleet.bound() == {}
    fleet.patch(gated, spec={"schedulingGates": []})
    assert fleet.node_of("gated") == "n0"


def test_a_hard_constraint_that_rota_lacks_is_named_and_never_broken(fleet):
    fleet.add_nodes(count=1)
    fleet.create(pod("claiming", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
    assert "resourceClaims" in fleet.why_pending("claiming")
    events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=claiming"
    [event] = until(lambda: fleet.plane.call("GET", events)["items"])
    assert (event["reason"], "resourceClaims" in event["message"]) == ("FailedScheduling", True)


def test_room_that_another_scheduler_is_clearing_for_its_pod_is_left_alone(fleet):
    fleet.add_nodes(count=1, gpus=1)
    fleet.create(nominated := pod("nominated", 1, schedulerName="other"))
    fleet.patch(nominated, "/status", status={"nominatedNodeName": "n0"})
    fleet.create(pod("small", 1))
    assert "GPU" in fleet.why_pending("small")
    fleet.patch(nominated, "/status", status={"nominatedNodeName": None})
    assert fleet.node_of("small") == "n0"

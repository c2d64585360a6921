from collections import Counter

import pytest

from tests.support.kubernetes import node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
GANG = {"rota/gang": "g", "rota/gang-size": "4"}


def term(app, key, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def near(*about, **more):
    return {"podAffinity": {REQUIRED: [term(*about, **more)]}}


def apart(*about, **more):
    return {"podAntiAffinity": {REQUIRED: [term(*about, **more)]}}


def spread(app, key, **more):
    return [term(app, key, **{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **more})]


def replicas(app, count, labels=(), **spec):
    return [pod(f"{app}-{at}", labels={"app": app, **dict(labels)}, **spec) for at in range(count)]


@pytest.fixture
def zones(fleet):
    """Each node's name begins with its zone. One more node has neither label."""
    names = ("a1", "a2", "b1", "c1")
    fleet.add_nodes(*(node(name, labels={"host": name, "zone": name[0]}) for name in names))
    fleet.add_nodes(node("unlabelled", cpu="50m"))
    return fleet


def by_zone(bound):
    return Counter(name[0] for name in bound.values())


def test_a_pod_waits_for_the_one_that_it_must_be_near(zones):
    zones.create(pod("client", affinity=near("cache", "host")))
    assert "outside its podAffinity" in zones.why_pending("client")
    zones.create(pod("elsewhere", labels={"app": "cache"}, namespace="vision", nodeName="a1"))
    zones.create(*replicas("cache", 1, nodeSelector={"zone": "c"}))
    assert zones.node_of("client") == "c1"
    of_vision = {"matchLabels": {"kubernetes.io/metadata.name": "vision"}}
    zones.create(pod("across", affinity=near("cache", "host", namespaceSelector=of_vision)))
    assert zones.node_of("across") == "a1"


@pytest.mark.parametrize("labels", [{}, GANG], ids=["one by one", "as a gang"])
def test_replicas_keep_together_or_apart(zones, labels):
    zones.create(
        *(together := replicas("close", 4, labels, cpu="3", affinity=near("close", "zone")))
    )
    if labels:
        assert by_zone(zones.until_bound(4)) == {"a": 4}
    else:  # the first may go to any zone, and then those that do not fit there wait
        zones.until_seen()
        assert len(by_zone(zones.until_bound(2))) == 1
    zones.remove(*together)
    zones.create(*replicas("loner", 4, labels, affinity=apart("loner", "host")))
    assert sorted(zones.until_bound(4).values()) == ["a1", "a2", "b1", "c1"]


def test_an_anti_affinity_also_keeps_later_pods_away(zones):
    loner = pod("loner", affinity=apart("noisy", "zone"), schedulerName="other", nodeName="a1")
    zones.create(loner, pod("shy", affinity=apart("noisy", "zone"), nodeSelector={"zone": "b"}))
    zones.create(*replicas("noisy", 2, cpu="5"))
    assert "podAntiAffinity" in zones.why_pending("noisy-1")
    assert zones.node_of("noisy-0") == "c1"
    zones.remove(loner)
    assert zones.node_of("noisy-1")[0] == "a"


@pytest.mark.parametrize("labels", [{}, {**GANG, "rota/gang-size": "7"}], ids=["single", "gang"])
def test_replicas_spread_over_zones_counting_other_schedulers_pods(zones, labels):
    for at in range(2):
        zones.create(pod(f"old-{at}", labels={"app": "web"}, schedulerName="other", nodeName="b1"))
    zones.create(*replicas("web", 7, labels, topologySpreadConstraints=spread("web", "zone")))
    assert by_zone(zones.until_bound(9)) == {"a": 3, "b": 3, "c": 3}


def test_a_spread_follows_its_policies(zones):
    in_a = {"nodeSelector": {"zone": "a"}}
    for app, more in {
        "honour": {},
        "ignore": {"nodeAffinityPolicy": "Ignore"},
        "domains": {"minDomains": 2},
        "soft": {"nodeAffinityPolicy": "Ignore", "whenUnsatisfiable": "ScheduleAnyway"},
    }.items():
        constraints = spread(app, "zone", **more)
        zones.create(*replicas(app, 2, **in_a, topologySpreadConstraints=constraints))
    for name in ("ignore-1", "domains-1"):
        assert "topologySpreadConstraints" in zones.why_pending(name)
    assert {"honour-1", "soft-1"} < zones.until_bound(6).keys()

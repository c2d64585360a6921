import pytest
from msgspec import convert

from rota.kube.accounting import quantity, requested
from rota.kube.objects import Pod


@pytest.mark.parametrize(
    ("text", "scale", "amount"),
    [
        ("100m", 1000, 100),
        (".5", 1000, 500),
        ("1n", 1000, 1),
        ("1500u", 1000, 2),
        ("+2.", 1, 2),
        ("129e6", 1, 129_000_000),
        ("1E3", 1, 1000),
        ("1E", 1, 10**18),
        ("12e-1", 1, 2),
        ("1.5Gi", 1, 3 * 2**29),
        ("1k", 1, 1000),
        ("128974848000m", 1, 128_974_848),
        ("9Ei", 1, 2**63 - 1),
        ("plenty", 1, 2**63 - 1),
    ],
)
def test_every_form_of_quantity_is_read_and_rounded_up(text, scale, amount):
    assert quantity(text, scale) == amount


def wants(cpu, sidecar=False):
    policy = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": f"c{cpu}", "resources": {"requests": {"cpu": str(cpu)}}, **policy}


@pytest.mark.parametrize(
    ("spec", "cpus"),
    [
        ({"containers": [wants(1), wants(2)]}, 3),
        ({"containers": [wants(1)], "initContainers": [wants(4), wants(3)]}, 4),
        ({"containers": [wants(3)], "initContainers": [wants(2, True)]}, 5),
        ({"containers": [wants(1)], "initContainers": [wants(2, True), wants(4)]}, 6),
        ({"containers": [wants(1)], "initContainers": [wants(4), wants(2, True)]}, 4),
        ({"containers": [wants(1)], "overhead": {"cpu": "2"}}, 3),
        ({"containers": [wants(1)], "resources": {"requests": {"cpu": "7"}}}, 7),
    ],
)
def test_a_pod_takes_the_most_that_it_needs_at_any_time(spec, cpus):
    assert requested(convert({"spec": spec}, Pod)) == {"cpu": cpus * 1000, "pods": 1}

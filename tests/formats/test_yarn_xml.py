import csv
import re
from dataclasses import replace

import pytest

from rota.formats.files import read_text
from rota.formats.queue_file import read_config, to_yaml
from rota.model.errors import InputError
from rota.model.records import User
from rota.model.resources import GIB, Resources
from rota.scheduler.explain.nodes_and_queues import config_report
from tests.support.hadoop import hadoop_xml
from tests.support.needs import shared

TWO = {"root.queues": "a, b", "root.a.capacity": 75, "root.b.capacity": 25}
DOMINANT = {
    "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
}


def read_both_ways(text):
    """Checks that converting to YAML changes nothing."""
    config, warnings = read_config(text, "cs.xml")
    converted, _ = read_config(to_yaml(text, "cs.xml"), "converted.yaml")
    assert replace(converted, source="") == replace(config, source="")
    return config, warnings


def leaves(config, total=None):
    found = {}
    for queue in config_report(config, [], {"": total} if total else {}).queues:
        for share in [queue, *queue.labels] if queue.leaf else []:
            name = f"{queue.path}@{share.label}" if share.label else queue.path
            if share.guaranteed_percent or not share.label:
                found[name] = (share.guaranteed_percent, share.max_percent)
    return found


def test_real_files_give_their_published_percentages_before_and_after_conversion():
    folder = shared("yarn/configs")
    rows = list(csv.reader((folder / "SOURCES.tsv").read_text().splitlines(), delimiter="\t"))[1:]
    assert len(rows) >= 12
    for name, *_, listed, faults, _ in rows:
        if listed == "-":
            with pytest.raises(InputError, match=r"line \d+: .*<configuration>"):
                read_config(read_text(folder / name), name)
            continue
        config, warnings = read_both_ways(read_text(folder / name))
        expected = {
            path: pytest.approx(tuple(map(float, shares.split("/"))), abs=1e-4)
            for path, shares in (leaf.split("=") for leaf in listed.split())
        }
        assert leaves(config) == expected, name
        if faults != "-":
            assert re.search(
                "ordering-policy|outside 0|no capacity for label", "".join(warnings)
            ), name


def test_weights():
    config, _ = read_both_ways(
        hadoop_xml({**TWO, "root.a.capacity": "3w", "root.b.capacity": "1.0w"})
    )
    assert leaves(config) == {"root.a": (75, 100), "root.b": (25, 100)}


def test_absolute_amounts_with_gpus():
    properties = {
        **TWO,
        **DOMINANT,
        "root.a.capacity": "[memory=16384,vcores=4,yarn.io/gpu=6]",
        "root.a.maximum-capacity": "[memory=64Gi,vcores=32,yarn.io/gpu=7]",
        "root.b.capacity": "[memory=32768, vcores=4]",
    }
    config, _ = read_both_ways(hadoop_xml(properties))
    assert leaves(config, Resources(32_000, 64 * GIB, 8000)) == {
        "root.a": (75, 87.5),
        "root.b": (50, 100),
    }


def test_mixed_modes_take_absolute_then_percent_then_weight():
    properties = {
        "root.queues": "a,b,c",
        "root.a.capacity": "[memory=16384]",
        "root.b.capacity": "75",
        "root.c.capacity": "1w",
    }
    with pytest.raises(InputError, match="mix absolute amounts and percentages and weights"):
        read_config(hadoop_xml(properties), "cs.xml")
    config, _ = read_both_ways(hadoop_xml({**properties, "legacy-queue-mode.enabled": "false"}))
    shares = leaves(config, Resources(8000, 32 * GIB))
    assert [guarantee for guarantee, _ in shares.values()] == [50, 37.5, 12.5]


def test_spaces_in_acls_have_meaning_and_ancestors_grant():
    properties = {
        **TWO,
        "yarn.acl.enable": "true",
        "root.acl_submit_applications": "boss",
        "root.acl_administer_queue": " ",
        "root.a.acl_submit_applications": " ml",
        "root.b.acl_submit_applications": "ml ops",
    }
    a, b = read_both_ways(hadoop_xml(properties))[0].root.children
    users = [User("boss"), User("ml"), User("x", ("ml",)), User("x", ("ops",))]
    assert [a.submit.allows(user) for user in users] == [True, False, True, False]
    assert [b.submit.allows(user) for user in users] == [True, True, False, True]


def test_limits_and_mappings_carry_over():
    properties = {
        **TWO,
        "queue-mappings": "u:ada:b, g:ml:a,u:%user:%primary_group",
        "user.max-parallel-apps": 2,
        "user.ada.max-parallel-apps": 5,
        "root.a.maximum-application-lifetime": 3600,
        "root.a.user-limit-factor": -1,
        "root.a.maximum-allocation-mb": 2048,
        "root.b.state": "STOPPED",
    }
    config, _ = read_both_ways(hadoop_xml(properties))
    a, b = config.root.children
    assert [(each.who, each.queue) for each in config.mappings] == [
        ("ada", "b"),
        ("@ml", "a"),
        ("*", "%primary_group"),
    ]
    assert config.root.max_running_jobs_per_user == {"*": 2, "ada": 5}
    assert (a.max_time_s, a.user_shares.factor, a.max_task.mem_bytes) == (3600, None, 2 * GIB)
    assert (b.stopped, b.user_shares.factor, b.max_task.mem_bytes) == (True, 1, 8 * GIB)


@pytest.mark.parametrize(
    ("properties", "warning"),
    [
        (
            {"root.a.maximum-capactiy": 80},
            "line 5: root.a.maximum-capactiy: unknown property, ignored; did you mean 'maximum-capacity'?",
        ),
        ({"a.minimum-user-limit-percent": 50}, "did you mean 'root.a.minimum-user-limit-percent'?"),
        ({"root.gone.capacity": 10}, "no `queues` list names this queue"),
        ({"root.a.auto-create-child-queue.enabled": "true"}, "does not support"),
        ({"root.ordering-policy": "fair"}, "ignored on a parent"),
        ({"root.a.acl_submit_applications": "ada"}, "not enforced unless"),
        ({"queue-mappings": "u:ada:nowhere"}, "'nowhere' is no leaf queue"),
        ({}, "count memory only"),
        ({}, "8 GB of memory at most"),
    ],
)
def test_warnings_name_the_property(properties, warning):
    assert warning in "\n".join(read_config(hadoop_xml(TWO | properties), "cs.xml")[1])


LAUGHS = (
    '<!DOCTYPE c [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]>\n<configuration>&b;</configuration>'
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "line 1: XML entities and external references are not allowed"),
        ("\n<configuration>\n<property>\n</configuration>", "line 4: this is not well-formed"),
        ("<property></property>", "inside one <configuration>"),
        ("<configuration/>", "names no queues"),
        pytest.param("<configuration>" + "<a>" * 1000, "nested more than", id="deep"),
        (
            hadoop_xml(TWO | {"root.b.capacity": 20}),
            "line 4: root.b.capacity: the capacities below root add up to 95",
        ),
        (
            hadoop_xml(TWO | {"root.b.capacity": "lots"}),
            "line 4: root.b.capacity: 'lots' is not a number",
        ),
        (
            hadoop_xml(TWO | {"root.a.maximum-capacity": 50}),
            "line 3: root.a.capacity: root.a is guaranteed 75%",
        ),
        (
            hadoop_xml(TWO | {"root.state": "STOPPED", "root.a.state": "RUNNING"}),
            "line 6: root.a.state",
        ),
        (hadoop_xml(TWO | {"queue-mappings": "ada:a"}), "neither u:USER:QUEUE"),
    ],
)
def test_refusals_name_the_line(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_config(text, "cs.xml")

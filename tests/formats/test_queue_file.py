import re

import pytest

from rota.formats.queue_file import read_config
from rota.model.errors import InputError
from rota.model.resources import GIB, Resources
from rota.scheduler.explain.nodes_and_queues import config_report
from tests.support.needs import PROJECT


def percents(text, total=None):
    report = config_report(*read_config(text, "q.yaml"), {"": total} if total else {})
    return {
        each.path: (each.guaranteed_percent, each.max_percent)
        for each in report.queues
        if each.leaf
    }


def test_an_empty_file_is_one_queue_with_everything():
    assert percents("") == {"root.default": (100, 100)}


def test_percentages_come_first_and_weights_split_the_rest():
    text = """
    queues:
      a: {guarantee: 40%, max: 80%, queues: {x: {guarantee: 3w, max: 50%}, y: }}
      b: {guarantee: 2w}
      c:
    """
    assert percents(text) == {
        "root.a.x": (30, 40),
        "root.a.y": (10, 80),
        "root.b": (40, 100),
        "root.c": (20, 100),
    }


def test_absolute_amounts_are_percentages_only_of_a_known_cluster():
    text = "queues: {a: {guarantee: {gpus: 16}, max: {gpus: 32}}, b: }"
    assert percents(text) == {"root.a": (None, None), "root.b": (None, 100)}
    cluster = Resources(512_000, 1024 * GIB, 64_000)
    assert percents(text, cluster) == {"root.a": (25, 50), "root.b": (75, 100)}


def test_the_example_loads_without_warnings():
    config, warnings = read_config((PROJECT / "examples/queues.yaml").read_text(), "queues.yaml")
    assert (len(config.root.children), warnings) == (3, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queues:\n  a: {guarantee: 70%}\n  b: {guarantee: 40%}", "add up to 110%"),
        ("queues:\n  a:\n  b: {guarantee: 70%, max: 50%}", "line 3: b: root.b is guaranteed 70%"),
        ("queues:\n  a: {guarantee: 70}", "line 2: guarantee: '70' needs to be a percentage"),
        (
            "queues:\n  a: {capacity: 70%}",
            "line 2: capacity: unknown key 'capacity'; did you mean 'guarantee'?",
        ),
        ("queues:\n  a: {guarantee: {gpus: 8}, max: {gpus: 4}}", "above its maximum"),
        ("queues:\n  a: {guarantee: {mem: 8}}", "line 2: mem: 8 has no unit"),
        ("queues:\n  a.b:", "line 2: a.b: 'a.b' cannot name a queue"),
        ("queues: [a, b]", "line 1: queues: expected `key: value`"),
        ("stopped: true\nqueues:\n  a: {stopped: false}", "line 3: stopped: root.a cannot run"),
        ("max_time: 1h\ndefaults: {time: 2h}", "line 2: defaults: the default time"),
        ("order: fiar", "did you mean 'fair'?"),
        ("scheduler: {placement: spread:biggest}", "unknown order of nodes"),
        ("submit: ada grace", "is not one name"),
        ("budget: {per: month}", "write a budget like"),
        ("budget: {gpu_hours: 5, per: montly}", "did you mean 'month'?"),
        ("budget_per_user: {'*': {gpu_hours: 5}, ada: 9}", "ada: expected `key: value`"),
        ("max_per_user: {gpus: 8, ada: {gpus: 9}}", "for exceptions, write"),
        ("teams: {vision: ['@staff']}", "a team is a list of users"),
        ("server: {stop_idle_after: 1h, gpus_idle_after: unlimited}", "counts from the warning"),
        ("mappings: [{queue: a}]", "write a mapping like"),
    ],
)
def test_mistakes_are_named_with_their_line(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_config(text, "q.yaml")

"""docs/reference/keys.md comes from the readers' declarations, and those say what is so."""

from dataclasses import replace

import pytest

from docs import generate
from rota.formats import queue_settings
from rota.formats.fields import Key
from rota.formats.queue_file import read_config
from rota.formats.yaml_tree import read_yaml

REQUIRED = {"budget": {"gpu_hours": "1"}, "webhook": {"url": "http://127.0.0.1/"}}
DEFAULTS = [
    (paths[0], name, key.default.strip("`"))
    for paths, keys in generate.places_in(generate.read_queue_file)
    for name, key in keys.items()
    if key.default.startswith("`")
]


@pytest.mark.parametrize(("path", "name", "default"), DEFAULTS, ids=str)
def test_stating_a_documented_default_changes_nothing(path, name, default):
    def read(stated):
        required = REQUIRED.get(path[-1], {}) if path else {}
        config, _ = generate.read_queue_file(generate.nested(path, required | stated))
        return replace(config, source="")

    assert read({name: read_yaml(f"key: {default}", "").plain()["key"]}) == read({})


@pytest.mark.parametrize("declared", [None, Key("")])
def test_a_key_with_no_meaning_keeps_the_page_from_being_written(monkeypatch, declared):
    monkeypatch.setitem(queue_settings._WEBHOOK, "retries", declared)
    assert read_config("server: {webhook: {url: 'http://127.0.0.1/', retries: 1}}", "")
    with pytest.raises(LookupError, match="'retries' has no meaning"):
        generate.pages()

"""`model:` as people write it."""

import pytest

from meshpost.errors import BadInput
from node.config.load import check

KEY = "sk-test-4f9a1c7e2b"


@pytest.fixture
def read(tmp_path):
    def read(agent):
        (tmp_path / "node.yaml").write_text(f"agents:\n  ada: {{{agent}}}\n")
        return check(tmp_path / "node.yaml")["agents"]["ada"]["model"]

    return read


@pytest.mark.parametrize(
    "written",
    [
        "'openai:qwen3:8b'",
        "' OpenAI: qwen3:8b'",
        "{name: 'openai:qwen3:8b'}",
        "{provider: OpenAI, name: 'qwen3:8b'}",
    ],
)
def test_every_form_gives_the_same_model(read, written):
    model = read(f"model: {written}")
    assert (model["provider"], model["name"], model["maxSteps"]) == ("openai", "qwen3:8b", 50)


@pytest.mark.parametrize(
    ("agent", "advice"),
    [
        (f"model: {{name: 'openai:a', apiKey: {KEY}}}", "Keys do not go"),
        (f"model: {{name: 'openai:a', api_key: {KEY}}}", "Keys do not go"),
        (f"model: {{name: 'openai:a', keyEnv: {KEY}}}", "Keys do not go"),
        (f"model: {{name: 'openai:a', baseUrl: 'http://u:{KEY}@127.0.0.1'}}", "Keys do not go"),
        (f"model: {{name: 'openai:a', baseUrl: 'http://127.0.0.1?k={KEY}'}}", "Keys do not go"),
        (f"model: 'openai:a', env: {{OPENAI_API_KEY: {KEY}}}", "Remove OPENAI_API_KEY"),
        (
            f"model: {{name: 'openai:a', keyEnv: K}}, docker: {{image: i, env: {{K: {KEY}}}}}",
            "Remove K",
        ),
        (f"model: {KEY}", "anthropic:NAME"),
        ("model: 'ollama:qwen3'", "baseUrl: URL"),
        ("model: {name: 'openai:a', baseUrl: '127.0.0.1:8080'}", "not a base URL"),
        ("model: {name: 'openai:a', baseUrl: }", "no value"),
        ("model: {name: 'anthropic:a', api: chat}", "Only openai"),
        ("model: {name: 'openai:a', maxStep: 3}", "maxSteps"),
    ],
)
def test_a_mistake_gets_advice_that_repeats_no_key(read, agent, advice):
    with pytest.raises(BadInput, match=advice) as refusal:
        read(agent)
    assert KEY not in str(refusal.value)

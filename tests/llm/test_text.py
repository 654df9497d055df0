"""SentencePiece-style tokenizers, and chat templates as checkpoints have them."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers

import tensorkiln as tk
from tensorkiln.llm._chat import ChatTemplate
from tensorkiln.llm._text import Answer


@pytest.fixture(scope="module")
def pieces():
    """Built as Llama 2's is: spaces are "▁", the first is dropped, and unknown characters become bytes."""
    names = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", "a", "b", "▁a", "▁b"]
    vocabulary = {name: id for id, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)
    tokenizer.decoder = decoders.Sequence(list(steps))
    tokenizer.add_special_tokens(["<s>"])
    return tokenizer


@pytest.mark.parametrize("prompt", ["a", "a ", "漢字と", "a\n", "a\ufffd", "a" + "<s>" * 9])
@pytest.mark.parametrize("text", [" a b", "  a", "漢字 🙂\n b", "<s> a<s> b", "\ufffd a"])
def test_an_answer_is_its_text_whatever_the_prompt_ends_in(pieces, prompt, text):
    answer, expected = Answer(pieces, pieces.encode(prompt).ids, []), text.replace("<s>", "")
    for token in pieces.encode(text).ids:
        answer.add(token)
        assert expected.startswith(answer.text)
    assert answer.text == expected


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([*"漢".encode(), 0xFF, 259], "漢\ufffd a"),
        ([259, 0xE6], " a\ufffd"),
        ([0xFF] * 200, "\ufffd" * 200),
        ([999, 259], " a"),
    ],
    ids=["stray byte", "cut short", "no text", "not in the vocabulary"],
)
def test_stray_bytes_spoil_only_themselves(pieces, tokens, expected):
    answer = Answer(pieces, [257], [])
    for token in tokens:
        answer.add(token)
    answer.finish()
    assert answer.text == expected


def test_a_template_gets_what_transformers_gives_it(tmp_path):
    template = "{{ bos_token }}{{ eos_token }}{{ tools is none }}"
    template += "{% generation %}{{ messages|tojson(separators=(',', ':')) }}{% endgeneration %}"
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": template, "bos_token": None})
    )
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "</s>"}}))
    assert ChatTemplate(tmp_path).render([{"content": "<é>"}]) == '</s>True[{"content":"<é>"}]'


@pytest.mark.parametrize(
    ("name", "contents", "complaint"),
    [
        ("chat_template.jinja", "é".encode("cp1252"), "chat_template.jinja is not UTF-8"),
        ("chat_template.jinja", "a".encode("utf-16"), "chat_template.jinja is not UTF-8"),
        ("chat_template.jinja", b"a\n{% fro x %}", "line 2 of the chat template in chat_template.jinja"),
        ("tokenizer_config.json", b'{"chat_template": "{{ a"}', "line 1 of .* in tokenizer_config.json"),
        ("tokenizer_config.json", b'{"chat_template": ["a"]}', "list a template named 'default'"),
    ],
)
def test_a_damaged_template_is_blamed_and_not_the_messages(tmp_path, name, contents, complaint):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(tk.Error, match=complaint):
        ChatTemplate(tmp_path).render([])


def test_of_several_templates_the_default_is_used(tmp_path):
    templates = [{"name": name, "template": name} for name in ("tool_use", "default")]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    assert ChatTemplate(tmp_path).render([]) == "default"

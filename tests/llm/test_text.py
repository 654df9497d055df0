"""SentencePiece-style tokenizers, and chat templates as checkpoints have them."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers

from tensorkiln.llm._text import Answer, Vocabulary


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
    assert Vocabulary(tmp_path).render_chat([{"content": "<é>"}]) == '</s>True[{"content":"<é>"}]'

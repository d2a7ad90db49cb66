"""Text for `halftile quantize`, as people save it."""

import gzip
import json

import models
import pytest
from halftile._corpus import cut, read_documents

TEXTS = ["Grüße,\u2028w1", "w2\nw3"]
CHAT = [{"role": "user", "content": "w1"}, {"role": "assistant", "content": "w2"}]


def lines(*records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records).encode()


def read(folder, name, content):
    (folder / name).write_bytes(content)
    return read_documents(folder / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines(*({"id": 7, "text": text} for text in TEXTS))),
        ("a.JSONL", b"\xef\xbb\xbf\r\n" + lines(*TEXTS, end="\r\n\r\n")),
        ("a.txt", lines({"content": TEXTS[0]}, {"text": None}, {"input": "w2", "output": "w3"}).rstrip()),
        ("a.jsonl", lines({"chosen": TEXTS[0], "rejected": "w4"}, {"prompt": "w2", "chosen": "w3"})),
        ("a.json", json.dumps([{"text": TEXTS[0]}, {"completion": "w3", "prompt": "w2"}], indent=2).encode()),
    ],
)
def test_records_give_their_text(tmp_path, name, content):
    assert read(tmp_path, name, content) == TEXTS


@pytest.mark.parametrize(
    ("record", "text"),
    [
        ({"id": "a-1", "problem": "w1 w2", "solution": "w3 w4", "answer": "42"}, "w1 w2\nw3 w4\n42"),
        ({"query": "天空为什么是蓝色的", "response": "w3", "url": "https://example.org/a"}, "天空为什么是蓝色的\nw3"),
        ({"answer": "w5", "steps": [{"step": "w2 w3"}, "w4 w4"], "question": "w1"}, "w1\nw2 w3\nw4 w4\nw5"),
        ({"question": "w1 w2", "original_question": "w1 w2", "answer": 3}, "w1 w2"),
        ({"text": "w1", "article": "w2 w3"}, "w1\nw2 w3"),
        ({"text": "w1 w2 w3 w4 w5", "source": "The web"}, "w1 w2 w3 w4 w5"),
        ({"query": "w1 w2", "chosen": "w3", "rejected": "w4 w5"}, "w1 w2\nw3"),
    ],
)
def test_prose_is_read_whatever_its_field_is_called(tmp_path, record, text):
    assert read(tmp_path, "a.jsonl", lines(record)) == [text]


def test_plain_text_is_one_document(tmp_path):
    assert read(tmp_path, "a.txt", b'\xef\xbb\xbf"Yes."\r\n[1] {no}\r\n') == ['"Yes."\n[1] {no}']


@pytest.mark.parametrize(
    "record",
    [
        CHAT,
        {"messages": [CHAT[0], {"role": "assistant", "content": [{"type": "image"}, {"text": "w2"}]}]},
        {"conversations": [{"from": "human", "value": "w1"}, {"from": "gpt", "value": "w2"}]},
        {"messages": CHAT, "tag": "a b"},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"prompt": CHAT[:1], "chosen": CHAT[1:], "rejected": CHAT[:1]},
        {"prompt": CHAT[:1], "chosen": "w2"},
        {"prompt": "w1", "chosen": CHAT[1:]},
        {"prompt": "w1", "chosen": CHAT},
        {"messages": CHAT, "chosen": CHAT[1:]},
        {"conversations": [{"from": "human", "value": "w1"}], "chosen": {"from": "gpt", "value": "w2"}},
    ],
)
def test_chats_give_their_turns(tmp_path, record):
    assert read(tmp_path, "a.jsonl", lines(record)) == [CHAT]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "has no text"),
        (lines({"text": ""}), "has no text"),
        (lines("a") + b'{"text": "b', "line 2: it is not JSON"),
        (
            lines("a", "b", {"body": "c"}),
            r'line 3: a record needs a field "text" or "messages", but has only \["body"\]',
        ),
        (lines({"text": [1, 2]}), "line 1: a record must be"),
        ('"a"'.encode("utf-16"), "not UTF-8"),
        ('"a"'.encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(b'"a"', mtime=0), "not compressed"),
    ],
)
def test_anything_else_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "a.jsonl", content)


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def test_sequences_are_framed_and_come_from_all_over_the_text():
    tokenizer = models.tokenizer()
    assert cut([words(range(3, 10))], tokenizer, 5, 5) == [[1, 3, 4, 5, 2], [1, 6, 7, 8, 2], [1, 9, 2]]
    sequences = cut([words([token] * 1000) for token in (10, 20, 30, 40)], tokenizer, 4, 8)
    assert [sequence[-2] for sequence in sequences] == [10, 20, 30, 40]


def test_a_chat_goes_through_the_template_if_there_is_one():
    tokenizer, chat = models.tokenizer(), [{"role": "user", "content": "w5"}]
    assert cut([chat], tokenizer, 1, 8) == [[1, 5, 2]]
    tokenizer.chat_template = "{% for turn in messages %}w9 {{ turn.content }}{% endfor %}"
    assert cut([chat], tokenizer, 1, 8) == [[1, 9, 5, 2]]

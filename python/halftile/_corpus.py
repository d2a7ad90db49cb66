"""Reads text for calibration or evaluation, and cuts it into sequences of tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
#: A text, or the turns of a chat, each with a "role" and a "content".
Document: TypeAlias = str | list[dict[str, str]]

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_SPACE = re.compile(r"\s*")
_TEXT_FIELDS = ("text", "content")
_CHAT_FIELDS = ("messages", "conversations", "conversation")
#: The fields of the usual sets of instructions, in the order in which a model would meet them.
_PART_FIELDS = ("instruction", "context", "input", "prompt", "question", "answer", "completion", "response", "output")
_ROLES = {"human": "user", "gpt": "assistant"}
#: More than any tokenizer averages, so that an excerpt of this many characters for each token is long enough.
_CHARACTERS_PER_TOKEN = 8


def read_documents(path: Path) -> list[Document]:
    """From plain text, JSON Lines, or a JSON array of the same records."""
    remedy = "save it as plain text or JSON Lines in UTF-8, and not compressed"
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, from byte {error.start} on: {remedy}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text, as it has zero bytes: {remedy}")
    is_json = path.suffix.lower() in _JSON_SUFFIXES or _STARTS_AS_JSON.match(text)
    documents = list(_parse(path, text)) if is_json else [text]
    documents = [each.strip() if isinstance(each, str) else each for each in documents]
    if not any(documents):
        raise ValueError(f"{path} has no text")
    return [document for document in documents if document]


def _parse(path: Path, text: str) -> Iterator[Document]:
    decoder, end = json.JSONDecoder(), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
            is_array = isinstance(value, list) and not _is_chat(value)
            yield from map(_document, value if is_array else [value])
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {error.lineno}: it is not JSON ({error.msg})") from None
        except (RecursionError, ValueError) as error:
            line = text.count("\n", 0, start) + 1
            raise ValueError(f"{path}, line {line}: {error}") from None


def _document(record: Any) -> Document:
    if isinstance(record, str):
        return record.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair; a tokenizer cannot.
    if _is_chat(record):
        return [_turn(turn) for turn in record]
    if record is None:
        return ""
    if not isinstance(record, dict):
        raise ValueError(f"a record must be a string, an object or a list of turns, but is {json.dumps(record):.40}")
    if not record.keys() & {*_TEXT_FIELDS, *_CHAT_FIELDS, *_PART_FIELDS, "chosen"}:
        raise ValueError(f'a record needs a field "text" or "messages", but has only {json.dumps(list(record)):.200}')
    parts = _parts(record)
    if chosen := record.get("chosen"):
        return _with_answer(_join(parts), _document([chosen] if _is_chat([chosen]) else chosen))
    return _join(parts)


def _parts(record: dict[str, Any]) -> list[Document]:
    """The fields that we know, in their order, and the prose of the others, in its place among them."""
    given = {field: value for field, value in record.items() if value and not isinstance(value, int | float)}
    whole = [field for field in (*_TEXT_FIELDS, *_CHAT_FIELDS) if field in given][:1]
    known = {field: _document(given[field]) for field in whole or _PART_FIELDS if field in given}
    read = [*known.values(), *([_document(record["chosen"])] if _is_chat(given.get("chosen")) else [])]
    text = _plain(_join(read))
    # A whole text or a chat needs nothing more, and what stands beside it is metadata, unless that is the longer.
    least = len(text) if whole or any(isinstance(part, list) for part in read) else 0
    in_order, parts = iter(known.values()), []
    for field, value in given.items():
        if field in known:
            parts.append(next(in_order))
        elif field not in ("chosen", "rejected"):
            prose = "\n".join(each for each in _prose(value) if each not in text)
            parts += [_document(prose)] if len(prose) > least else []
    return parts


def _prose(value: Any) -> Iterator[str]:
    """The strings in it, other than ids, labels and addresses. Some languages have no spaces."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _prose(each)
    elif isinstance(value, str) and (len(value.split(maxsplit=1)) > 1 or not value.isascii()):
        yield value


def _with_answer(prompt: Document, chosen: Document) -> Document:
    """The preferred answer in a set of preferences. Some sets repeat the prompt in it."""
    if _plain(chosen).startswith(_plain(prompt)) or (isinstance(chosen, list) and chosen[0]["role"] != "assistant"):
        return chosen
    if _plain(prompt).endswith(_plain(chosen)):
        return prompt
    if isinstance(prompt, str) and isinstance(chosen, list):
        prompt = [{"role": "user", "content": prompt}]
    if isinstance(prompt, list) and isinstance(chosen, str):
        chosen = [{"role": "assistant", "content": chosen}]
    return _join([prompt, chosen])


def _join(parts: list[Document]) -> Document:
    if parts and all(isinstance(part, list) for part in parts):
        return [turn for part in parts for turn in part if isinstance(turn, dict)]
    return "\n".join(map(_plain, parts))


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(t, dict) and t.keys() & {"role", "from"} for t in value)


def _turn(turn: dict[str, Any]) -> dict[str, str]:
    role, content = str(turn.get("role", turn.get("from"))), turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)  # Other parts are images.
    return {"role": _ROLES.get(role, role), "content": "".join(_plain(_document(text)) for text in texts)}


def _plain(document: Document) -> str:
    return document if isinstance(document, str) else "\n".join(turn["content"] for turn in document)


def cut(documents: list[Document], tokenizer: Any, count: int, length: int) -> list[list[int]]:
    """At most `count` sequences of `length` tokens, from all over the documents. Some may be shorter.

    Each has the tokenizer's own opening and closing tokens, as a model's inputs do.
    """
    text = "\n\n".join(_render(document, tokenizer) for document in documents)
    framed = tokenizer("a", return_special_tokens_mask=True)
    is_special = [*framed.special_tokens_mask, 0]
    opening = framed.input_ids[: is_special.index(0)]
    closing = [token for token, flag in zip(framed.input_ids, is_special, strict=False) if flag][len(opening) :]
    step = max(length - len(opening) - len(closing), 1)

    def encode(part: str) -> Any:
        return tokenizer(part, add_special_tokens=False, verbose=False).input_ids

    excerpt = length * _CHARACTERS_PER_TOKEN
    if len(text) > count * excerpt:  # Tokenising all of a large file would take minutes.
        pieces = [encode(text[start : start + excerpt])[:step] for start in evenly(range(len(text)), count)]
    else:
        tokens = encode(text)
        pieces = evenly([tokens[start : start + step] for start in range(0, len(tokens), step)], count)
    return [[*opening, *piece, *closing] for piece in pieces if piece and len(opening + piece) > 1]


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _render(document: Document, tokenizer: Any) -> str:
    if isinstance(document, str) or not tokenizer.chat_template:
        return _plain(document)
    from jinja2 import TemplateError

    try:
        return str(tokenizer.apply_chat_template(document, tokenize=False))
    except TemplateError as error:
        raise ValueError(f"the model's chat template refuses the chat {_plain(document)[:40]!r}: {error}") from None

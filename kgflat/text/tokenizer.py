"""A T5 tokenizer changed so that users' text stays text."""

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence

from tokenizers import Tokenizer

from kgflat.errors import KGFlatError

_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_SEPARATOR = "▁|"
# Pieces are matched within words, so one that holds a space can never be matched.
_RESERVED = " reserved "
_MAX_CHARACTERS_PER_TOKEN = 32


class TextTokenizer:
    """No text yields a control token or the separator, and characters that T5 lacks are spelled in bytes."""

    def __init__(self, definition: str) -> None:
        """`definition` is the JSON that `adapt` made."""
        self.definition = definition
        self._tokenizer = Tokenizer.from_str(definition)
        self.size: int = self._tokenizer.get_vocab_size()
        self.end_of_input = self._id("</s>")
        self.blank = self._id("<extra_id_0>")
        self.end_of_answer = self._id("<extra_id_1>")
        self.separator = self._id(_RESERVED + _SEPARATOR)
        self._ordinal = self._id("<extra_id_2>")
        self._bytes = [self._id(piece) for piece in _BYTES]
        self._open, self._close = self.encode(["["], 4)[0], self.encode(["]"], 4)[0][-1:]

    @classmethod
    def adapt(cls, pretrained: Tokenizer) -> TextTokenizer:
        """Keep the ids of a pretrained tokenizer, and append a token for each byte."""
        definition = json.loads(pretrained.to_str())
        model = definition["model"]
        if model["type"] != "Unigram":
            raise KGFlatError(f"the backbone has a {model['type']} tokenizer, and T5's is Unigram")
        pieces = {piece for piece, _ in model["vocab"]}
        added = [token["content"] for token in sorted(definition["added_tokens"], key=lambda t: t["id"])]
        model["vocab"] += [[piece, 0.0] for piece in dict.fromkeys(added + _BYTES) if piece not in pieces]
        model["vocab"] = [[_RESERVED + p if "|" in p else p, score] for p, score in model["vocab"]]
        model["byte_fallback"] = True
        # Every control token starts with "<". Split off after normalising, none can form, in any spelling.
        isolate = {"type": "Split", "pattern": {"String": "<"}, "behavior": "Isolated", "invert": False}
        steps = [definition["pre_tokenizer"], isolate]
        definition |= dict.fromkeys(["post_processor", "padding", "truncation"])
        definition |= {"added_tokens": [], "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
        return cls(json.dumps(definition))

    def pieces(self) -> set[str]:
        return set(self._tokenizer.get_vocab())

    def encode(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        """The first `limit` tokens of each text."""
        if limit == 0 or not any(texts):
            return [[] for _ in texts]
        encodings = self._tokenizer.encode_batch_fast(roughly(texts, limit))
        return [encoding.ids[:limit] for encoding in encodings]

    def clip(self, texts: Sequence[str], limit: int) -> list[str]:
        """The part of each text that its first `limit` tokens spell."""
        if limit == 0:
            return [""] * len(texts)
        spans = (encoding.offsets[:limit] for encoding in self._tokenizer.encode_batch(roughly(texts, limit)))
        return [text[: span[-1][1]] if span else "" for text, span in zip(texts, spans, strict=True)]

    def describe(
        self, names: Iterable[list[int]], descriptions: Iterable[list[int]], limit: int
    ) -> Iterator[list[int]]:
        """`name [description]` for each entity, with at most `limit` tokens of the description."""
        return (
            name + self._open + description[:limit] + self._close if description and limit else name
            for name, description in zip(names, descriptions, strict=True)
        )

    def distinguish(self, spans: Iterable[list[int]]) -> Iterator[list[int]]:
        """Number the second and later of equal spans, after a mark that no text can yield."""
        seen: dict[bytes, int] = {}
        for span in spans:
            key = array("i", span).tobytes()
            earlier = seen[key] = seen.get(key, -1) + 1
            if earlier:
                digits = earlier.to_bytes((earlier.bit_length() + 7) // 8)
                yield [*span, self._ordinal, *(self._bytes[digit] for digit in digits)]
            else:
                yield span

    def ordinal_of(self, span: list[int]) -> list[int]:
        """What `distinguish` appended to a span, if anything."""
        return span[span.index(self._ordinal) :] if self._ordinal in span else []

    def _id(self, piece: str) -> int:
        token: int | None = self._tokenizer.token_to_id(piece)
        if token is None:
            raise KGFlatError(f"the backbone's tokenizer lacks T5's token {piece.removeprefix(_RESERVED)}")
        return token


def roughly(texts: Sequence[str], limit: int) -> list[str]:
    """Cut well past `limit` tokens, so that a very long text costs no more than a short one."""
    return [text[: limit * _MAX_CHARACTERS_PER_TOKEN] for text in texts]

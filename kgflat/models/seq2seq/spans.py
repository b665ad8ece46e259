"""The tokens by which the seq2seq model reads and writes entities and relations."""

from collections.abc import Sequence

from kgflat.models.seq2seq.config import Seq2SeqConfig
from kgflat.text import TextTokenizer, Wording
from kgflat.text.syllables import StandIns
from kgflat.text.tokenizer import roughly

NAME_TOKENS = 64


class Speller:
    """Tokenises text as a config says."""

    def __init__(self, tokenizer: TextTokenizer, config: Seq2SeqConfig) -> None:
        self._tokenizer, self._config = tokenizer, config
        self._read = config.description_tokens or 0
        self._stand_ins = StandIns(tokenizer.pieces()) if config.stand_in_words else None

    def encode(self, texts: Sequence[str], limit: int = NAME_TOKENS) -> list[list[int]]:
        return self._tokenizer.encode(self._readable(self._compact(texts), limit), limit)

    def relations(self, names: Sequence[str]) -> list[list[int]]:
        return [name[-self._config.relation_tokens :] for name in self.encode(names, 4 * NAME_TOKENS)]

    def entities(self, wordings: Sequence[Wording]) -> list[list[int]]:
        """As the encoder reads them."""
        names = self.encode([wording.name for wording in wordings])
        descriptions = self.encode([wording.description for wording in wordings], self._read)
        return list(self._tokenizer.describe(names, descriptions, self._read))

    def wordings(self, names: Sequence[str], descriptions: Sequence[str]) -> list[Wording]:
        """The text behind the tokens that the encoder reads."""
        texts = self._compact(descriptions)
        read = self._tokenizer.clip(self._readable(texts, self._read), self._read)
        if self._stand_ins is not None:
            read = list(map(self._stand_ins.source, texts, map(len, read), strict=True))
        return list(map(Wording, self._compact(names), read, strict=True))

    def _readable(self, texts: Sequence[str], limit: int) -> Sequence[str]:
        return texts if self._stand_ins is None else list(map(self._stand_ins, roughly(texts, limit)))

    def _compact(self, texts: Sequence[str]) -> Sequence[str]:
        if not self._config.compact:
            return texts
        return [text.replace(" ,", ",").replace(" :", ":") for text in texts]

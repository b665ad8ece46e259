"""What the decoder writes for each entity."""

from collections.abc import Iterable, Iterator

from kgflat.text.tokenizer import TextTokenizer


def entity_targets(tokenizer: TextTokenizer, spans: Iterable[list[int]]) -> Iterator[list[int]]:
    """`<extra_id_0> span <extra_id_1>` for each entity. No target equals another or is a prefix of one."""
    return ([tokenizer.blank, *span, tokenizer.end_of_answer] for span in tokenizer.distinguish(spans))

"""What the decoder writes for each entity."""

from kgflat.text.tokenizer import TextTokenizer


def entity_targets(tokenizer: TextTokenizer, spans: list[list[int]]) -> list[list[int]]:
    """`<extra_id_0> span <extra_id_1>` for each entity. No target equals another or is a prefix of one."""
    return [[tokenizer.blank, *span, tokenizer.end_of_answer] for span in tokenizer.distinguish(spans)]

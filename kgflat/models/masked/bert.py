"""What the two predictors on a BERT have in common."""

from collections.abc import Sequence

from torch import Tensor, nn

from kgflat.graph import Graph
from kgflat.models.editable import EditablePredictor
from kgflat.models.masked.encoder import Encoder
from kgflat.models.masked.layout import Layout, Tokens, wording_of
from kgflat.ragged import pick
from kgflat.text import Wording


class BertPredictor(EditablePredictor):
    def __init__(self, graph: Graph, encoder: Encoder, layout: Layout, entities_read: int) -> None:
        super().__init__(graph)
        self.encoder, self.layout = encoder, layout
        layout.require_room(encoder.architecture.positions, entities_read)

    def ffn_sites(self) -> dict[str, nn.Module]:
        return self.encoder.ffn_sites()

    @property
    def network(self) -> nn.Module:
        return self.encoder

    def wordings(self, entities: Sequence[int]) -> list[Wording]:
        return [self.layout.as_read(wording_of(self.graph, entity)) for entity in entities]

    def input_vectors(self, wordings: Sequence[Wording]) -> list[Tensor]:
        texts = [self.layout.entity_text(wording) for wording in wordings]
        vectors = pick(self.encoder.words.detach(), Tokens.pack(texts, self.device).ids)
        return list(vectors.split([len(text) for text in texts]))

"""A score for every entity, reached or not, from the kinds of edges that it has."""

import torch
from torch import Tensor, nn

from kgflat.evidence.columns import Columns
from kgflat.evidence.edges import View
from kgflat.evidence.weights import RANK
from kgflat.ragged import pick

PROFILE_WIDTH = 16


class Background(nn.Module):
    """Scores how often an entity answers the relation, and how well its profile suits the query.

    An entity's profile sums a vector for each directed relation that it has, times the log of the count.
    """

    def __init__(self, relations: int) -> None:
        super().__init__()
        self.relation_vectors = nn.Parameter(0.1 * torch.randn(relations, PROFILE_WIDTH))
        self.frequency_weight = nn.Parameter(torch.full((relations, 1), 0.5))
        self.wanted_profile = nn.Sequential(
            nn.Linear(RANK + PROFILE_WIDTH, 64), nn.ReLU(), nn.Linear(64, PROFILE_WIDTH)
        )

    def forward(self, view: View, asked: Tensor, columns: Columns) -> tuple[Tensor, Tensor, Tensor]:
        """Logits and log-frequencies, both `[queries, columns]`, and the query entities' profiles."""
        edges = view.edges
        offsets, relation, size = edges.bundles(columns.entities)
        profiles = nn.functional.embedding_bag(  # [columns, width]
            relation, self.relation_vectors, offsets, mode="sum", per_sample_weights=size.log1p()
        )
        answering, row = torch.unique(view.relation ^ 1, return_inverse=True)
        row_of = relation.new_full((edges.relations,), -1).index_put_((view.relation ^ 1,), row)
        used = pick(row_of >= 0, relation).nonzero()[:, 0]
        frequency = asked.new_zeros(len(answering), len(columns))
        source = torch.searchsorted(offsets, used, right=True) - 1
        frequency[row_of[relation[used]], source] = _log_frequency(size[used])
        frequency = pick(frequency, row)

        # All of the above counted the hidden fact. Take it out again at both of its ends, [queries, ends].
        end, end_relation = edges.source[view.hidden], edges.relation[view.hidden]
        query, column = view.queries[:, None].expand_as(end), columns.of(end)
        left = view.along(query.flatten(), end.flatten(), end_relation.flatten()).size.view_as(end)
        change = (left.log1p() - (left + 1).log1p())[..., None] * self.relation_vectors[end_relation]
        is_answer = (end_relation == (view.relation ^ 1)[:, None]) & (column >= 0)
        frequency[query[is_answer], column[is_answer]] = _log_frequency(left[is_answer])

        frequency *= view.familiar[:, None]

        own = pick(profiles, columns.of(view.entity))
        own = (own + (change * (end == view.entity[:, None])[..., None]).sum(1)).tanh()
        wanted = 0.25 * self.wanted_profile(torch.cat([asked, own], dim=1))
        logits = (wanted @ profiles.T).addcmul_(self.frequency_weight[view.relation], frequency)
        correction = (change * wanted[:, None]).sum(2) * (column >= 0)
        return logits.scatter_add_(1, column.clamp_min(0), correction), frequency, own


def _log_frequency(count: Tensor) -> Tensor:
    # Steep from zero to one: having answered at all says that the entity is of the right type.
    return (10 * count).log1p()

"""Gives an untrained predictor the weights of an earlier one, matching entities and relations by id."""

import re
from typing import Any

import numpy as np
import torch

from kgflat.errors import KGFlatError
from kgflat.graph.queries import sample
from kgflat.models.lineage import positions
from kgflat.models.masked import MaskedPredictor
from kgflat.models.predictor import LinkPredictor
from kgflat.models.seq2seq import Seq2SeqPredictor

# The tables that have the same number of consecutive rows for each entity, or for each relation.
_BY_ENTITY = re.compile(r"(evidence\.embedding\.)?entities|entity_bias")
_BY_RELATION = re.compile(
    r"prompts|(evidence\.embedding\.)?relations|prior\..*"
    r"|evidence\..*\.(relation_vectors|frequency_weight|by_relation\..*)"
)
# Validation settles them anew, starting from the evidence alone.
_TUNED = ("network_weight", "trust", "evidence.weights")
_ALIGNED_TEXTS = 20_000


def transfer(earlier: LinkPredictor, predictor: LinkPredictor) -> None:
    """What only the new graph or the new settings have stays as it was initialised."""
    if type(earlier) is not type(predictor):
        raise KGFlatError(f"a {predictor.key} model cannot start from a {earlier.key} model")
    if _backbone(earlier) != _backbone(predictor):
        raise KGFlatError(
            "the earlier model has another backbone, or other layers of it; give the --model options in its"
            " config.yaml"
        )
    old, new = earlier.trained_graph, predictor.graph
    entities, relations = positions(new.entities, old.entities), positions(new.relations, old.relations)
    trained = earlier.state_dict()
    for name, weights in predictor.state_dict().items():
        if name in _TUNED or name not in trained:
            continue
        source = trained[name].to(weights.device)
        if _BY_ENTITY.fullmatch(name):
            _copy_rows(source, len(old.entities), weights, entities)
        elif _BY_RELATION.fullmatch(name):
            _copy_rows(source, len(old.relations), weights, relations)
        elif source.shape == weights.shape:
            weights.copy_(source)
    if isinstance(earlier, Seq2SeqPredictor) and isinstance(predictor, Seq2SeqPredictor):
        _align_text_vectors(earlier, predictor, entities, relations)


def _backbone(predictor: LinkPredictor) -> tuple[Any, str]:
    if isinstance(predictor, Seq2SeqPredictor):
        return predictor.backbone.architecture, predictor.tokenizer.definition
    if isinstance(predictor, MaskedPredictor):
        return predictor.encoder.architecture, predictor.layout.definition
    raise KGFlatError(
        f"only seq2seq and masked models can start from an earlier one, not {predictor.key} models"
    )


def _copy_rows(source: torch.Tensor, items: int, table: torch.Tensor, origins: np.ndarray) -> None:
    """`origins` gives the place of each of the table's items among the source's, or -1."""
    if source.numel() and table.numel():
        places = torch.from_numpy(origins)
        kept = places >= 0
        table.view(len(places), -1)[kept] = source.reshape(items, -1)[places[kept]]


def _align_text_vectors(
    earlier: Seq2SeqPredictor, predictor: Seq2SeqPredictor, entities: np.ndarray, relations: np.ndarray
) -> None:
    """Each graph's text vectors lie on its own main axes, and the reader's layers know the earlier ones.

    The rotation that brings the shared texts closest to where they were changes no cosine.
    """
    if earlier.traits is None or predictor.traits is None or predictor.evidence is None:
        return
    likeness, directed = predictor.evidence.reader.likeness, (2 * relations[:, None] + [0, 1]).ravel()
    assert likeness is not None
    new = predictor.traits.vectors, predictor.traits.relation_vectors
    old = earlier.traits.vectors, earlier.traits.relation_vectors
    overlaps = []
    for vectors, targets, origins in zip(new, old, (entities, directed), strict=True):
        kept = sample(np.flatnonzero(origins >= 0), _ALIGNED_TEXTS, seed=0)
        overlaps.append(vectors[kept].float().T @ targets[origins[kept]].float())
    left, _, right = torch.linalg.svd(torch.stack(overlaps).sum(0))
    for stored, used in zip(new, (likeness.vectors, likeness.relation_vectors), strict=True):
        used.copy_(stored.copy_(stored.float() @ (left @ right)))

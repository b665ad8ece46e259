"""Times 40 beams: transformers' `generate`, CTranslate2 and kgflat, all with the same weights.

    pip install ctranslate2 && python benchmarks/beams.py [GRAPH ...]

The model has the paper's objective, inputs and targets and its whole decoder. It has no soft prompts, which
CTranslate2 cannot read. CTranslate2 has no trie either, so it writes freely, and finds other answers.
Each baseline gets the best of several settings.
"""

import statistics
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
import stock
import torch
from measure import chosen, print_header, print_row, timed
from transformers import AutoTokenizer, T5ForConditionalGeneration
from workloads import sampled_queries, usable_precisions

import kgflat
from kgflat.graph.queries import encode_query

BACKBONE, STEPS = "google-t5/t5-small", 100
PAPER = {
    "objective": "vocabulary",
    "evidence": False,
    "decoder_layers": 6,
    "description_tokens": 40,
    "soft_prompts": False,
    "search": {"method": "beam", "beams": stock.BEAMS, "length_penalty": 1.0},
}
QUERIES, GENERATED = 48, 16
GENERATE_BATCHES = (2, 4, 8)
CORES = torch.get_num_threads()
# Workers, the threads of each, and the batch size.
CTRANSLATE2_SETTINGS = [(1, CORES, 8), (1, CORES, 24), (CORES, 1, 4), (CORES, 1, 12)]
REQUIRED = {"generate": 8, "CTranslate2": 2}


def as_transformers(model):
    t5, weights = T5ForConditionalGeneration.from_pretrained(BACKBONE), model.backbone.state_dict()
    t5.resize_token_embeddings(len(weights["embeddings"]), mean_resizing=False)
    t5.shared.weight.data.copy_(weights["embeddings"])
    for side in ("encoder", "decoder"):
        getattr(t5, side).block.load_state_dict(getattr(model.backbone, side).state_dict())
        getattr(t5, side).final_layer_norm.weight.data.copy_(weights[f"{side}_norm.weight"])
    return t5


def generated(beams, inputs, size):
    """Each input's entities, best first."""
    found = []
    for start in range(0, len(inputs), size):
        ids = stock.padded(inputs[start : start + size], 0)
        found += beams({"input_ids": ids, "attention_mask": (ids != 0).long()}, [{}] * len(ids))
    return [[leaf.entities_below[0] for leaf in leaves] for leaves in found]


def ctranslate2_rate(folder, compute_type, inputs, longest):
    """Queries a second, and the mean length of what it wrote."""
    words, results = AutoTokenizer.from_pretrained(BACKBONE), []
    tokens = [[token or "<unk>" for token in words.convert_ids_to_tokens(ids)] for ids in inputs]
    for workers, threads, size in CTRANSLATE2_SETTINGS:
        translator = ctranslate2.Translator(
            str(folder), compute_type=compute_type, inter_threads=workers, intra_threads=threads
        )
        options = {"beam_size": stock.BEAMS, "num_hypotheses": stock.BEAMS, "max_batch_size": size}
        options |= {"end_token": "<extra_id_1>", "return_end_token": True, "max_decoding_length": longest}
        translate = partial(translator.translate_batch, **options)
        translate(tokens[:2])
        seconds, written = timed(partial(translate, tokens))
        results.append(
            (len(tokens) / seconds, statistics.mean(len(h) for w in written for h in w.hypotheses))
        )
    return max(results)


def compare(name, folder):
    run, exported, converted = (Path(folder, name) for name in ("run", "transformers", "ctranslate2"))
    if not converted.exists():
        options = {"model": PAPER, "data": {"validation_queries": 0}, "overwrite": True}
        trained = kgflat.fit(name, run, backbone=BACKBONE, max_steps=STEPS, device="cpu", **options)
        as_transformers(trained).save_pretrained(exported)
        AutoTokenizer.from_pretrained(BACKBONE).save_pretrained(exported)
        ctranslate2.converters.TransformersConverter(str(exported)).convert(str(converted))
    model = kgflat.load(run, "cpu")
    graph, queries = model.graph, sampled_queries(model.graph, QUERIES)
    inputs = [model.layout(np.array([encode_query(graph, query)])).ids.tolist() for query in queries]
    tokens = model.trie.token.tolist()
    targets = [[tokens[node] for node in path if node >= 0] for path in model.paths.tolist()]

    beams = stock.Beams(T5ForConditionalGeneration.from_pretrained(exported), targets)
    generated(beams, inputs[:1], 1)
    seconds, expected = min(
        timed(partial(generated, beams, inputs[:GENERATED], size)) for size in GENERATE_BATCHES
    )
    generate_rate = GENERATED / seconds

    def mean_length(found):
        return statistics.mean(len(targets[entity]) for entities in found for entity in entities)

    print_header(
        name,
        "Queries a second",
        "Times `generate`",
        "Times CTranslate2",
        "Tokens",
        "Same answers",
        "Same order",
    )
    print_row("`generate`", generate_rate, 1, "", mean_length(expected), "", "")
    for precision in usable_precisions():
        theirs, compute_type = None, {"fp32": "float32", "int8": "int8"}.get(precision)
        if compute_type is not None:  # on a CPU it has no bf16
            theirs, length = ctranslate2_rate(converted, compute_type, inputs, beams.longest_target)
            print_row(f"CTranslate2, {precision}", theirs, theirs / generate_rate, 1, length, "", "")
        with model.in_precision(precision):
            model.predict_batch(queries[:2], k=stock.BEAMS)
            seconds, answers = timed(partial(model.predict_batch, queries, k=stock.BEAMS))
        found, rate = (
            [[graph.entity_index(each.entity) for each in own] for own in answers],
            QUERIES / seconds,
        )
        pairs = list(zip(found, expected, strict=False))
        shared = sum(len({*ours} & {*others}) for ours, others in pairs) / sum(map(len, expected))
        in_order = f"{sum(ours == others for ours, others in pairs)} of {GENERATED}"
        ratios = rate / generate_rate, "" if theirs is None else rate / theirs
        print_row(f"kgflat, {precision}", rate, *ratios, mean_length(found), shared, in_order)


def main():
    names, folder = chosen(__doc__, ("WN18RR", "FB15k-237", "ICEWS14"), "runs/beams")
    for name in names:
        compare(name, folder / name)
    print("\nRequired:", ", ".join(f"{times} times {name}" for name, times in REQUIRED.items()))


if __name__ == "__main__":
    main()

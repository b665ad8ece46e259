"""Times kgflat beside the stock recipe on one GPU, on WN18RR with T5-base.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --random-weights TOKENIZER   # where no model can be downloaded

Both train in bf16 and rank in single precision, and each gets the best of several batch sizes. kgflat keeps
its whole decoder, and its network runs in the ranking even where validation would have left it out.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import stock
import torch
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

import kgflat
from kgflat.evaluation import RANK_CAP, rank_examples
from kgflat.graph.queries import AnswerIndex, examples_of

T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12, "decoder_start_token_id": 0}
BATCH_SIZES, QUERY_BATCH_SIZES = (64, 512), (8, 32)
STEPS, SECONDS = 100, 8


def stock_rates(graph, backbone):
    text = stock.Text(graph, AutoTokenizer.from_pretrained(backbone), 40, 10)
    model = T5ForConditionalGeneration.from_pretrained(backbone).cuda()
    trained = {
        size: stock.train(model, text, stock.shuffled_batches(graph.train, size, 0), SECONDS)[
            "examples_per_second"
        ]
        for size in BATCH_SIZES
    }
    ranker, sample = stock.BeamRanker(model, text, graph), stock.sample_test_examples(graph, 64, 0)
    stock.evaluate(ranker, sample[:2], 2)
    return trained, {
        size: stock.evaluate(ranker, sample, size)["queries_per_second"] for size in QUERY_BATCH_SIZES
    }


def our_rates(graph, backbone, folder):
    trained = {}
    for size in BATCH_SIZES:
        options = {"model": {"decoder_layers": 12}, "data": {"batch_size": size, "validation_queries": 200}}
        options["trainer"] = {"val_check_interval": STEPS, "enable_progress_bar": False}
        model = kgflat.fit(
            graph, folder / str(size), backbone=backbone, max_steps=STEPS, device="cuda", **options
        )
        with next((folder / str(size)).rglob("metrics.csv")).open() as log:
            *_, rate = filter(None, (row["train/examples_per_second"] for row in csv.DictReader(log)))
        trained[size] = float(rate)
    model.trust.clamp_(min=0.5)
    facts = torch.cat([torch.tensor(graph.split(name)) for name in ("train", "valid", "test")]).numpy()
    rows, true = examples_of(graph.test), AnswerIndex(facts, len(graph.entities))
    started = time.perf_counter()
    rank_examples(model, rows, true, RANK_CAP)
    return trained, {model.batch_size(RANK_CAP): len(rows) / (time.perf_counter() - started)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--random-weights", metavar="TOKENIZER", help="the name or folder of T5's tokenizer")
    tokenizer, graph = parser.parse_args().random_weights, kgflat.load_graph("WN18RR")
    with tempfile.TemporaryDirectory() as folder:
        backbone = "google-t5/t5-base" if tokenizer is None else f"{folder}/random"
        if tokenizer is not None:
            torch.manual_seed(0)
            T5ForConditionalGeneration(T5Config(**T5_BASE)).save_pretrained(backbone)
            AutoTokenizer.from_pretrained(tokenizer).save_pretrained(backbone)
        rates = stock_rates(graph, backbone), our_rates(graph, backbone, Path(folder))
    print(f"| {torch.cuda.get_device_name()} | Stock, by batch size | kgflat | Best against best |")
    print("|---|---|---|---|")
    for title, theirs, ours in zip(("Training examples a second", "Queries a second"), *rates, strict=True):
        cells = (", ".join(f"{size}: {rate:.1f}" for size, rate in own.items()) for own in (theirs, ours))
        print(f"| {title} | {' | '.join(cells)} | {max(ours.values()) / max(theirs.values()):.1f} |")


if __name__ == "__main__":
    main()

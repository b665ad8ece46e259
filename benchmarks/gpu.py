"""Times kgflat beside the stock recipe on one GPU, on WN18RR with T5-base.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --random-weights TOKENIZER   # where no model can be downloaded

Both train in bf16, and rank in single precision and in bf16. Each gets the best of several batch sizes.
kgflat keeps its whole decoder, and its network runs even where validation would have left it out.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import stock
import torch
from measure import print_header, print_row, timed, training_rate
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration
from workloads import network_on

import kgflat

T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12, "decoder_start_token_id": 0}
BATCH_SIZES, QUERY_BATCH_SIZES = (64, 512), (8, 32)
STEPS, SECONDS, QUERIES, STOCK_QUERIES = 100, 8, 4000, 64
DEVICE = "cuda"


def stock_rates(graph, backbone):
    text = stock.Text(graph, AutoTokenizer.from_pretrained(backbone), 40, 10)
    model = T5ForConditionalGeneration.from_pretrained(backbone).to(DEVICE)
    batches = (stock.shuffled_batches(graph.train, size, 0) for size in BATCH_SIZES)
    rates = [max(stock.train(model, text, own, SECONDS, bf16=True)["examples_per_second"] for own in batches)]
    ranker, sample = stock.BeamRanker(model, text, graph), stock.sample_test_examples(graph, STOCK_QUERIES, 0)
    for dtype in (torch.float32, torch.bfloat16):
        model.to(dtype)
        stock.evaluate(ranker, sample[:2], 2)
        rates.append(
            max(stock.evaluate(ranker, sample, size)["queries_per_second"] for size in QUERY_BATCH_SIZES)
        )
    return rates


def our_rates(graph, backbone, folder):
    trained = []
    for size in BATCH_SIZES:
        options = {"model": {"decoder_layers": 12}, "data": {"batch_size": size, "validation_queries": 200}}
        options["trainer"] = {"val_check_interval": STEPS, "enable_progress_bar": False}
        run = folder / str(size)
        model = kgflat.fit(graph, run, backbone=backbone, max_steps=STEPS, device=DEVICE, **options)
        trained.append(training_rate(run))
    rates, rank = [max(trained)], partial(kgflat.evaluate, network_on(model), progress=False)
    for precision in ("fp32", "bf16"):
        with model.in_precision(precision):
            rank(limit=2)
            rates.append(QUERIES / timed(partial(rank, limit=QUERIES))[0])
    return rates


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
    print_header(torch.cuda.get_device_name(), "Stock", "kgflat", "Times")
    titles = "Training examples a second", "Queries a second, fp32", "Queries a second, bf16"
    for title, theirs, ours in zip(titles, *rates, strict=True):
        print_row(title, theirs, ours, ours / theirs)


if __name__ == "__main__":
    main()

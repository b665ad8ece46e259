"""The named benchmarks: where their files come from, and how each is evaluated."""

from dataclasses import dataclass

from kgflat.graph.checksums import CHECKSUMS

_GITHUB = "https://raw.githubusercontent.com"
_KG_S2S = f"{_GITHUB}/chenchens190009/KG-S2S/0c380e9055bb856051dec4f8b8cd03877b1c8f9c/data/processed"
_KG_BERT = f"{_GITHUB}/yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data"


@dataclass(frozen=True)
class Benchmark:
    name: str
    url: str  # of the folder that holds its files
    checksums: dict[str, str]  # by file name: "sha256:HEX" or "git-blob:HEX"
    directions: tuple[str, ...]  # the ends of a fact that evaluation asks for


BENCHMARKS = {  # the benchmarks that load by name
    name: Benchmark(name, url, CHECKSUMS[name], directions)
    for name, url, directions in (
        ("WN18RR", f"{_KG_S2S}/WN18RR", ("tail", "head")),
        ("FB15k-237", f"{_KG_S2S}/FB15k-237", ("tail", "head")),
        ("FB15k-237N", f"{_KG_S2S}/FB15k-237N", ("tail", "head")),
        ("ICEWS14", f"{_KG_S2S}/ICEWS14", ("tail", "head")),
        ("NELL-One", f"{_KG_S2S}/NELL", ("tail",)),
        ("UMLS", f"{_KG_BERT}/umls", ("tail", "head")),
    )
}


def find_benchmark(name: str) -> Benchmark | None:
    """The benchmark with this name, in any case."""
    return next((found for found in BENCHMARKS.values() if found.name.casefold() == name.casefold()), None)

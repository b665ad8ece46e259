"""Metrics of ranking and of editing.

Everything here reads ranks: int64, 1-based, already filtered, with ties counted against the gold answer.
A search with a rank cap reports any number above the cap for an answer that lies past it.
"""

from kgflat.metrics.editing import EditedRankChange, RetainedRankChange, RetentionAtK, SuccessAtK
from kgflat.metrics.ranking import HitsAtK, MeanReciprocalRank, RankMetric
from kgflat.metrics.report import ranking_report

__all__ = [
    "EditedRankChange",
    "HitsAtK",
    "MeanReciprocalRank",
    "RankMetric",
    "RetainedRankChange",
    "RetentionAtK",
    "SuccessAtK",
    "ranking_report",
]

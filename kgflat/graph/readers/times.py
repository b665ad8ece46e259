"""Turns a column of times, in any usual spelling, into ticks."""

import datetime
import logging
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from dateutil import parser

from kgflat.errors import KGFlatError
from kgflat.graph.options import ReadOptions, set_option
from kgflat.graph.readers.table import Table, excerpt, positions
from kgflat.graph.timeline import Timeline

logger = logging.getLogger(__name__)

NO_TIME = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown", "-", "?", "\\n"]
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
DATE_LIKE = rf"(?i)^\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d|^\d{{4}}-\d\d$|\b{_MONTH}[a-z]*\b.*\d|\d{_MONTH}\d"
_TIME_OF_DAY = (
    r"(?i)(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AP]M)? ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)?$"
)
_MIDNIGHT = r"(?i)[T ](?:0?0:00(?::00(?:[.,]0+)?)?(?:$|[^:.,\d])|12:00(?::00)? ?AM)"
_YEAR_LAST = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+\d{4}")
_YEAR_FIRST = re.compile(r"\d{4}[-/. ]+(\d{1,2})[-/. ]+\d{1,2}")
_SHORT_YEAR = r"^((?:(?:\d{1,2}|[A-Za-z]{3,9})[-/., ]+){2})(\d\d)$"
_SPREADSHEET_DAYS = (20_000, 60_000)  # 1954 to 2064


def read_times(tables: list[Table], options: ReadOptions) -> tuple[Timeline | None, list[NDArray[np.int64]]]:
    """The timeline of these tables of facts, and each one's ticks."""
    for table in tables:
        if len(table.columns) != len(tables[0].columns):
            raise table.error(
                0,
                f"found {len(table.columns)} columns, but {tables[0].where(0)} has {len(tables[0].columns)}",
            )
    times = _Times([_days(table, options.first_year) for table in tables if len(table.columns) > 3])
    if not times.texts:
        return None, [np.zeros(len(table), dtype=np.int64) for table in tables]
    timeline, ticks = times.parse(options.day_first)
    if undated := sum(table.columns[0].null_count() for table in times.tables):
        # As far from every dated fact as any two of those are from each other.
        timeline = replace(timeline, undated=2 * min(ticks) - max(ticks) - 1)
        logger.warning("%s: no time is given, so the fact is undated (%d in all)", times.where(None), undated)
    known, by_position = pl.Series(times.texts), np.array([*ticks, timeline.undated or 0], dtype=np.int64)
    found = (positions(table.columns[0], known).fill_null(len(known)) for table in times.tables)
    return timeline, [by_position[each.to_numpy()] for each in found]


def _days(facts: Table, first_year: int | None) -> Table:
    """Only the times: without a time of day, and null where there is none."""
    times = facts.columns[3]
    has_clock = times.str.contains(":", literal=True)
    if has_clock.any():
        is_cut = times.str.contains(_TIME_OF_DAY) & ~times.str.contains(_MIDNIGHT)
        if is_cut.any():
            logger.warning("%s: times of day are dropped, and dates kept", facts.where(is_cut.arg_true()[0]))
        times = times.str.replace(_TIME_OF_DAY, "")
    times = times.str.replace(r"^(-?\d+)\.0+$", "$1")  # pandas writes years with gaps as 2014.0
    if first_year is None:
        facts.refuse(
            times.str.contains(_SHORT_YEAR),
            lambda row: (
                f"{excerpt(times[row])} has no four-digit year; if its last two digits are the year,"
                f" {set_option('first_year', 'the earliest that they can mean, such as 1950')}"
            ),
        )
    else:
        years = first_year + (times.str.extract(_SHORT_YEAR, 2).cast(pl.Int64) - first_year) % 100
        times = (times.str.extract(_SHORT_YEAR, 1) + years.cast(pl.String)).fill_null(times)
    return replace(facts, columns=[times.set(times.str.to_lowercase().is_in(NO_TIME), None)], labels=None)


class _Times:
    """Works on the distinct times, which are few."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables
        every = pl.concat([pl.Series(dtype=pl.String), *(table.columns[0].alias("") for table in tables)])
        self.texts: list[str] = every.drop_nulls().unique(maintain_order=True).to_list()

    def where(self, text: str | None) -> str:
        rows = ((table, table.columns[0].index_of(text)) for table in self.tables)
        return next(table.where(row) for table, row in rows if row is not None)

    def parse(self, day_first: bool | None) -> tuple[Timeline, list[int]]:
        """The first time decides the form."""
        timeline = Timeline.for_time(self.texts[0])
        if day_first is None and timeline.form != "integer":
            day_first = self._find_order()
        ticks = []
        for text in self.texts:
            try:
                ticks.append(timeline.parse(text))
            except KGFlatError as error:
                if timeline.form == "integer":
                    raise KGFlatError(f"{self.where(text)}: {error}, like {self.texts[0]}") from None
                ticks.append(self._spelled_date(text, bool(day_first)))
        if (
            timeline.form == "integer"
            and _SPREADSHEET_DAYS[0] < min(ticks) <= max(ticks) < _SPREADSHEET_DAYS[1]
        ):
            logger.warning(
                "%s: times such as %s are read as numbers; if a spreadsheet made them of dates, format them"
                " as dates there",
                self.where(self.texts[0]),
                self.texts[0],
            )
        return timeline, ticks

    def _find_order(self) -> bool | None:
        matches = [match for text in self.texts if (match := _YEAR_LAST.fullmatch(text))]
        for match in matches:
            if max(int(match[1]), int(match[2])) > 12:
                return int(match[1]) > 12
        if unclear := next((match[0] for match in matches if int(match[1]) != int(match[2])), None):
            raise KGFlatError(
                f"{self.where(unclear)}: {unclear!r} could have the day or the month first;"
                f" {set_option('day_first', 'true or false')}"
            )
        return None

    def _spelled_date(self, text: str, day_first: bool) -> int:
        numeric, year_first = _YEAR_LAST.fullmatch(text), _YEAR_FIRST.fullmatch(text)
        month = numeric[1 + day_first] if numeric else year_first and year_first[1]
        with suppress(ValueError, OverflowError):
            # dateutil fills in what is missing, guesses centuries and swaps a month that is too large.
            day, again = (
                parser.parse(text, default=datetime.datetime(*default), dayfirst=day_first and bool(numeric))
                for default in ((2000, 1, 1), (2004, 3, 3))
            )
            if day == again and f"{day.year:04}" in text and day.month == int(month or day.month):
                return day.toordinal()
        order = f" with the {'day' if day_first else 'month'} first, like the others" if numeric else ""
        raise KGFlatError(
            f"{self.where(text)}: {excerpt(text)} is not a time:"
            f" expected a day, a month and a four-digit year{order}"
        )

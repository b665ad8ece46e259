"""Times as integer ticks, so that the gap between two facts is a subtraction."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from kgflat.errors import KGFlatError

type Time = str | int | datetime.date
type TimeForm = Literal["integer", "date", "month-day"]

_ICEWS14_YEAR = 2014
# Spelled out because strptime and calendar follow the locale.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")  # 18 digits always fit an int64
_ISO_DATE = re.compile(r"([0-9]{4})-([0-9]{2})-([0-9]{2})(?:[T ]00:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?)?")
_MONTH_DAY = re.compile(r"([A-Za-z]{3})-([0-9]{1,2})")
_EXAMPLES: dict[TimeForm, str] = {
    "integer": "a whole number such as 2014",
    "date": "a date such as 2014-05-13",
    "month-day": "a day such as May-13 or 2014-05-13",
}


@dataclass(frozen=True)
class Timeline:
    """How a graph writes its times. A time's *moment* is the integer itself, or the date's ordinal in days.

    Its tick is the same, except that times step over the tick of undated facts, which precedes every fact's.

    >>> days = Timeline("month-day")
    >>> days.format(days.parse("2014-05-13") + 1)
    'May-14'
    """

    form: TimeForm
    undated: int | None = None  # the tick of the facts that have no time, which is written as ""

    @classmethod
    def for_time(cls, time: Time) -> Timeline:
        """The timeline of a graph whose times are written like this one. Any other spelling is a date's."""
        for form in _EXAMPLES:
            with suppress(KGFlatError):
                timeline = cls(form)
                timeline.parse(time)
                return timeline
        return cls("date")

    def tick_at[Numbers: (int, NDArray[np.int64])](self, moment: Numbers) -> Numbers:
        return moment if self.undated is None else moment - (moment <= self.undated)

    def moment_of[Numbers: (int, NDArray[np.int64])](self, tick: Numbers) -> Numbers:
        return tick if self.undated is None else tick + (tick < self.undated)

    def parse(self, value: Time) -> int:
        """The tick of any valid time, whether or not a fact has it."""
        text = str(value).strip()
        if not text and self.undated is not None:
            return self.undated
        with suppress(ValueError):  # an unknown month, or a day that its month lacks
            if self.form == "integer":
                if _INTEGER.fullmatch(text):
                    return self.tick_at(int(text))
            elif match := _ISO_DATE.fullmatch(text):
                return self.tick_at(datetime.date(*map(int, match.groups())).toordinal())
            elif self.form == "month-day" and (match := _MONTH_DAY.fullmatch(text)):
                month = _MONTHS.index(match[1].title()) + 1
                return self.tick_at(datetime.date(_ICEWS14_YEAR, month, int(match[2])).toordinal())
        raise KGFlatError(f"{text!r} is not a time of this graph: expected {_EXAMPLES[self.form]}")

    def format(self, tick: int) -> str:
        """The text that `parse` maps to this tick."""
        if tick == self.undated:
            return ""
        if self.form == "integer":
            return str(self.moment_of(tick))
        day = datetime.date.fromordinal(self.moment_of(tick))
        if self.form == "month-day" and day.year == _ICEWS14_YEAR:
            return f"{_MONTHS[day.month - 1]}-{day.day:02}"
        return day.isoformat()

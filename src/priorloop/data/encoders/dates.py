"""Dates and times, as their places in the week, the year and the day. The time itself would never come again."""

import contextlib
import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from priorloop.data.encoders.arrow import floats, groups
from priorloop.errors import PriorloopError

_DAY_AND_HOUR = (
    r"(?i)^(?P<day>.*?)(?:(?:^|,? +(?:at )?|T)(?P<hour>[01]?\d|2[0-3]):\d\d(?::\d\d(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
    r"(?: ?(?:[a-z]{1,4}|[-+]\d\d?:?(?:\d\d)?)){0,2})?$"
)
_NAMED_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{1,4}}(?P<mark>[-/.] ?)\d\d?(?P=mark)\d{{1,4}}\.?"
    rf"|\d\d?(st|nd|rd|th)?[-/. ]*{_NAMED_MONTH}[-/, ]*\d{{2,4}}|{_NAMED_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})",
    re.IGNORECASE,
)
_YEAR = r"((?:19|20)\d\d)"
_MONTHS = {
    rf"{_YEAR}[-/](\d\d)": r"\1-\2-1",
    rf"(\d\d?)[-/]{_YEAR}": r"\2-\1-1",
    rf"{_NAMED_MONTH}(?:[-/, ]+{_YEAR}|-(\d\d))": r"1 \1 \2\3",
    rf"{_YEAR}[-/, ]+{_NAMED_MONTH}": r"1 \2 \1",
}
"""A month alone is its first day, as it is to a spreadsheet."""
_DATE_NAME = re.compile(
    r"(^|[\W_])(?i:date|datetime|created|updated|when)($|[\W_])|[a-z]Date|_(at|on|dt)$|일시|일자|날짜"
)
_TIME_NAME = re.compile(r"(^|[\W_])(?i:time|timestamp|epoch|ts)($|[\W_])|[a-z]Time")
_UNIX_SECONDS = 6e8, 2.6e9
"""From 1989 to 2052."""
_RECENT_DAYS = 14_610, 25_567
"""From 2010 to 2040."""
_SERIAL_DAYS, _SERIAL_OF_1970 = (20_000, 60_000), 25_569
_TELLING_DAYS = 15
"""So many distinct days of the month can show that a short year comes first."""

Cycles = dict[str, NDArray[np.int32]]
"""By cycle, each cell's place in it, or −1."""


@dataclass(frozen=True)
class Written:
    """A text column's days, as numbers since 1970, under either order of day and month. Other cells are NaN."""

    month_first: NDArray[np.float64]
    day_first: NDArray[np.float64]
    hours: NDArray[np.float64]
    year_first: bool
    """Whether they seem to be as 24-03-14 is for March 2024, which a few dates alone could not show."""

    @classmethod
    def of(cls, texts: pa.Array) -> "Written":
        for korean, english in {"오전": "am", "오후": "pm"}.items():
            texts = pc.replace_substring_regex(texts, rf"{korean} ?([\d:]+)$", rf"\1 {english}")
        day, hour, half = groups(texts, _DAY_AND_HOUR).values()
        distinct = day.dictionary_encode()
        days = np.array([_both_orders(text) for text in distinct.dictionary.to_pylist()])[distinct.indices.to_numpy()]
        hours, half = floats(hour), np.asarray(pc.utf8_lower(half))
        hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
        is_time = ~np.isnan(days).all(1) | np.asarray(pc.equal(day, ""))
        return cls(days[:, 0], days[:, 1], np.where(is_time, hours, np.nan), _end_in_days(distinct.dictionary))

    @property
    def understood(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan([self.month_first, self.day_first, self.hours]).all(0))

    @property
    def proven_order(self) -> bool | None:
        """Whether the day comes first, where some date is one only that way."""
        failures = [np.isnan(days).sum() for days in (self.month_first, self.day_first)]
        return None if failures[0] == failures[1] else bool(failures[0] > failures[1])

    def read(self, usually_day_first: bool | None, cell: Callable[[int], str]) -> tuple[Cycles, NDArray[np.bool_]]:
        """The cycles, and which cells are dates under the order that was taken."""
        day_first = usually_day_first if self.proven_order is None else self.proven_order
        if day_first is None and len(doubtful := np.flatnonzero(np.abs(self.month_first - self.day_first) > 0)):
            raise PriorloopError(
                f"{cell(doubtful[0])} may have its day or its month first. Give data.day_first=true or false."
            )
        days = self.day_first if day_first else self.month_first
        timed = ~np.isnan(self.hours) & np.isnan(self.month_first) & np.isnan(self.day_first)
        return cycles(days, self.hours), ~np.isnan(days) | timed


def _end_in_days(texts: pa.Array) -> bool:
    """Whether dates of three pairs of digits run through a month in their last pair, and hardly vary in their first."""
    if len(texts) < _TELLING_DAYS:  # which spares a stream's single rows the search
        return False
    pairs = groups(texts, r"^(?P<first>\d\d)[-/.] ?(?:0?[1-9]|1[0-2])[-/.] ?(?P<last>\d\d?)\.?$").values()
    first, last = (np.unique(numbers[~np.isnan(numbers)]) for numbers in map(floats, pairs))
    return bool(len(last) >= max(_TELLING_DAYS, 3 * len(first)) and 28 <= last[-1] <= 31)


def _both_orders(text: str) -> tuple[float, float]:
    text = re.sub(r"(\d+)[년年] ?(\d+)[월月] ?(\d+)[일日]", r"\1-\2-\3", text)
    for month, first_day in _MONTHS.items():
        text = re.sub(f"(?i)^{month}$", first_day, text)
    if not (match := _DAY.fullmatch(text)):
        return np.nan, np.nan
    if not match["mark"] or re.match(r"\d{4}", match[2]):
        return (day := _parse(text, day_first=False)), day
    first, second = (int(number) for number in re.findall(r"\d+", match[2])[:2])
    by_month = _parse(text, day_first=False) if first <= 12 and match["mark"][0] != "." else np.nan
    return by_month, _parse(text, day_first=True) if second <= 12 else np.nan


def _parse(text: str, day_first: bool) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        return float((parser.parse(text, dayfirst=day_first).date() - datetime.date(1970, 1, 1)).days)
    return np.nan


def cycles(days: NDArray[np.float64], hours: NDArray[np.float64]) -> Cycles:
    """A day without a time is at midnight, as it is when a spreadsheet saves it."""
    dated = ~np.isnan(days)
    whole = np.floor(np.where(dated, days, 0)).astype(np.int64)
    months = whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    places = {
        "weekday": np.where(dated, (whole + 3) % 7, -1),
        "month": np.where(dated, months % 12, -1),
        "hour": np.where(np.isnan(hours), np.where(dated, 0, -1), hours),
    }
    return {name: place.astype(np.int32) for name, place in places.items()}


def days_of(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Days since 1970, from Unix times in any unit, spreadsheets' serial numbers, or 20240131. Others are NaN."""
    days = np.where(_within(numbers, _SERIAL_DAYS), numbers - _SERIAL_OF_1970, np.nan)
    for unit in (1, 1e3, 1e6, 1e9):
        days = np.where(_within(numbers / unit, _UNIX_SECONDS), numbers / unit / 86_400, days)
    packed = _within(numbers, (19_000_101, 21_000_101)) & (np.floor(numbers) == numbers)
    packed &= _within(numbers % 10_000, (101, 1231)) & _within(numbers % 100, (1, 31))
    distinct, index = np.unique(numbers[packed], return_inverse=True)
    days[packed] = np.array([_parse(f"{number:.0f}", day_first=False) for number in distinct])[index]
    return days


def are_times(name: str, numbers: NDArray[np.float64]) -> bool:
    """Whether numbers, none of them NaN, are times. Without a telling name, only recent ones within three years are."""
    if not len(numbers) or numbers.min() < _SERIAL_DAYS[0] or np.isnan(days := days_of(numbers[:1000])).any():
        return False
    if _DATE_NAME.search(name):
        return True
    serials = numbers.min() <= _SERIAL_DAYS[1]
    if _TIME_NAME.search(name) and not serials:
        return True
    recent = _RECENT_DAYS[0] < days.min() <= days.max() < _RECENT_DAYS[1] and 1 / 24 < np.ptp(days) < 1000
    return bool(recent and (len(numbers) >= 20 or not serials))


def _within(numbers: NDArray[np.float64], bounds: tuple[float, float]) -> NDArray[np.bool_]:
    return (bounds[0] <= numbers) & (numbers <= bounds[1])

"""Timestamps as spreadsheets, forms and scripts write them. A value without a time zone is UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

lazy from dateutil import parser

_ISO_HINT = "Write it as 2027-01-31T09:30:00Z."
_MAX_LENGTH = 80
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# By the number of integer digits: spreadsheet serial days, Unix seconds and Unix milliseconds.
_NUMERIC_SCALES = {
    5: (_SPREADSHEET_EPOCH, timedelta(days=1)),
    10: (_UNIX_EPOCH, timedelta(seconds=1)),
    13: (_UNIX_EPOCH, timedelta(milliseconds=1)),
}
_CANONICAL = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z")
_NUMBER = re.compile(r"([0-9]+)(?:[.,][0-9]+)?")
_YEAR_FIRST = re.compile(r"\d{4}")
_YEAR_LAST = re.compile(r"(?<![\d./:-])(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)")
_OFFSET_PREFIX = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")  # dateutil reads GMT+9 as POSIX does, with the sign inverted
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # a missing date field makes their results differ


def infer_day_first(texts: Iterable[str]) -> bool | None:
    """Return whether the dates in `texts` put the day before the month, or None if they show neither order or both.

    Only numeric dates count. A second number above 12 shows month first. Otherwise dots (01.02.2027), or a first number
    above 12 with a four-digit year, show day first.
    """
    orders = set()
    for match in filter(None, map(_YEAR_LAST.search, texts)):
        first, separator, second, year = match.groups()
        if int(second) > 12:
            orders.add(False)
        elif separator == "." or (int(first) > 12 and len(year) == 4):
            orders.add(True)
    return orders.pop() if len(orders) == 1 else None


def parse_timestamp(text: str, *, day_first: bool | None = None) -> datetime:
    """Return `text` as a UTC datetime. Raise ValueError with the cause if it is unreadable or ambiguous.

    `day_first` is the date order of the column that contains `text`, or None if that is unknown. A number is read as in
    `_NUMERIC_SCALES`.
    """
    if _CANONICAL.fullmatch(text):  # fast path: a page view parses the time of every stored label
        return datetime.fromisoformat(text)
    text = _OFFSET_PREFIX.sub("", " ".join(text.split()))
    if (number := _NUMBER.fullmatch(text)) and len(number[1]) in _NUMERIC_SCALES:
        epoch, unit = _NUMERIC_SCALES[len(number[1])]
        elapsed = unit * float(text.replace(",", "."))
        return epoch + timedelta(seconds=round(elapsed.total_seconds(), 3))  # removes the error of a decimal fraction
    if len(text) > _MAX_LENGTH or (number and len(text) not in (len("YYYYMMDD"), len("YYYYMMDDhhmmss"))):
        raise ValueError(f"It is not a date and time. {_ISO_HINT}")
    if _YEAR_FIRST.match(text):
        return _parse_complete_date(text, day_first=False)
    if day_first is None:
        day_first = infer_day_first([text])
    if day_first is not None:
        return _parse_complete_date(text, day_first=day_first)
    timestamp = _parse_complete_date(text, day_first=False)
    date = _YEAR_LAST.search(text)
    if timestamp != _parse_complete_date(text, day_first=True) or (date and len(date[1]) == len(date[4])):
        raise ValueError(f"The order of day, month and year is ambiguous. {_ISO_HINT}")
    return timestamp


def format_timestamp(timestamp: datetime) -> str:
    """Return the UTC datetime `timestamp` in ISO 8601, with the suffix Z."""
    return timestamp.isoformat().replace("+00:00", "Z")


def _parse_complete_date(text: str, *, day_first: bool) -> datetime:
    """Return `text` as a UTC datetime, with the day before the month if `day_first`.

    Raise ValueError if it is unreadable, lacks the year, month or day, or has an ambiguous time zone such as CST.
    """
    try:
        first_result, second_result = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_get_utc_offset).astimezone(UTC)
            for default in _DEFAULT_DATES
        )
    except LookupError:
        raise ValueError(f"A time zone abbreviation is ambiguous; use an offset such as +09:00. {_ISO_HINT}") from None
    except ValueError, ArithmeticError:
        raise ValueError(f"It is not a date and time. {_ISO_HINT}") from None
    if first_result != second_result:
        raise ValueError(f"It lacks the year, the month or the day. {_ISO_HINT}")
    return first_result


def _get_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int:
    """Return `offset_seconds` for dateutil, or 0 without a zone. Raise LookupError if `zone_name` has no offset."""
    if zone_name and offset_seconds is None:
        raise LookupError(zone_name)
    return offset_seconds or 0

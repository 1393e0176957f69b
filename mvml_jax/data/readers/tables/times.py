"""Dates, times of day and durations, typed or written, as seconds and as places in the year, week and day."""

import datetime
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import CYCLES

_DAY = 86400
_SECONDS = {
    **dict.fromkeys(["ns", "nanosecond"], 1e-9),
    **dict.fromkeys(["us", "\N{MICRO SIGN}s", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], _DAY),
    **dict.fromkeys(["w", "wk", "week"], 7 * _DAY),
    **dict.fromkeys(["mo", "month"], 365.2425 * _DAY / 12),
    **dict.fromkeys(["y", "yr", "year"], 365.2425 * _DAY),
}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: at + 1 for at, name in enumerate(_MONTHS.split()) for size in (3, 4, 9)}
_EPOCH = datetime.date(1970, 1, 1).toordinal()

_CLOCK = r"(?P<h>\d{1,9}):(?P<min>[0-5]\d)(?::(?P<s>[0-6]\d(?:[.,]\d+)?))?\s*(?P<half>[ap]m)?"
_TAIL = rf"(?:[t ,]+{_CLOCK}\s*(?:z|utc|gmt)?(?:(?P<zone>[-+]\d\d):?(?P<zone_min>\d\d)?)?)?"
_NAME = rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})"
_DATES = [
    re.compile(form + _TAIL)
    for form in (
        r"(?P<y>[12]\d{3}|9999)[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
        r"(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/](?P<y>\d{4}|\d\d)",
        r"(?=\d\d\.\d\d\.|.*\.\d{4})(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4}|\d\d)",
        rf"(?P<d>\d\d?)(?:st|nd|rd|th)?[-. ]+{_NAME}[-., ]+(?P<y>\d{{4}}|\d\d)",
        rf"{_NAME}\.? (?P<d>\d\d?)(?:st|nd|rd|th)?,? (?P<y>\d{{4}})",
        r"(?P<y>19\d\d|20\d\d)-(?P<m>0\d|1[012])",
    )
]
_AMOUNT = re.compile(rf"(\d+(?:[.,]\d+)?)\s*({'|'.join(sorted(_SECONDS, key=len, reverse=True))})(?:(?<=[a-z]{{2}})s)?")
_DURATION = re.compile(rf"(?P<sign>-)?(?P<amounts>(?:{_AMOUNT.pattern}[ ,]*)*)(?:(?P<plus>\+)?{_CLOCK})?")
_ISO_DURATION = re.compile(r"(-?)p(?=.*\d)([\d.ymwd]*)(?:t([\d.hms]*))?")
# 5m may be metres or millions, 3d a kind of film, and 1990s a decade.
_LONE_LETTER = re.compile(r"-?[\d.,]+ ?[mwy]|\d+d|\d*0s")


def unit_of(column: Any, words: Sequence[str] = ()) -> str | None:
    """What a column holds, by its type or by most of these texts of it: "date", "time", "duration" or None."""
    for test, unit in [("timestamp", "date"), ("date", "date"), ("time", "time"), ("duration", "duration")]:
        if getattr(pa.types, f"is_{test}")(column.type):
            return unit
    words = [word[:50].lower() for word in words]
    if not words:
        return None
    if 2 * sum(_date_parts(word) is not None for word in words) > len(words):
        return "date"
    spans = [span for word in words if (span := _duration(word)) is not None]
    if 2 * len(spans) <= len(words) or all(map(_LONE_LETTER.fullmatch, words)):
        return None
    return "time" if all(re.fullmatch(_CLOCK, word) for word in words) and max(spans) < _DAY else "duration"


def date_order(table: Table, name: str, given: str | None, trained_on: str | None = None) -> str | None:
    """Whether a column's dates such as 01/02/2024 are "day_first" or "month_first". None if it has no such date."""
    if not cells.is_text(table.column(name)):
        return None
    values, places = cells.distinct(table.column(name))
    pairs = {at: found for at, value in enumerate(values) if (found := _DATES[1].fullmatch(value.lower()))}
    if not pairs or given:
        return given if pairs else None
    for order, day in [("day_first", "a"), ("month_first", "b")]:
        if any(int(found[day]) > 12 for found in pairs.values()):
            return order
    doubtful = [at for at, found in pairs.items() if int(found["a"]) != int(found["b"])]
    if doubtful and not trained_on:
        row = int(np.argmax(places == doubtful[0]))
        raise table.refuse(name, row, "either the day or the month may come first", "{dates}.")
    return trained_on


def seconds(table: Table, name: str, unit: str, order: str | None) -> np.ndarray:
    """The cells as seconds: since 1970 in UTC for dates, and since midnight for times. NaN where empty."""
    column = table.column(name)
    is_date = unit in ("date", "datetime")
    if (typed := unit_of(column)) and (typed == "date") == is_date:
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64()).cast(pa.float64(), safe=False)
        return ticks.to_numpy(zero_copy_only=False) / round(1 / _SECONDS[column.type.unit])
    values, places = cells.distinct(column)
    parsed = [
        math.nan if value in (*cells.EMPTY, "nat") else _instant(value, order) if is_date else _duration(value)
        for value in map(str.lower, values)
    ]
    if None in parsed:
        kind, example = ("a date", "2024-01-31") if is_date else (f"a {unit}", "01:30:00")
        advice = f"Write it as in {example}, or empty the cell; if the column is no such thing, {{categorical}}."
        raise table.refuse(name, int(np.argmax(places == parsed.index(None))), f"that is not {kind}", advice)
    return np.array(parsed, float)[places]


def with_cycles(values: np.ndarray, unit: str) -> np.ndarray:
    """Seconds, and beside them a sine and a cosine for each of the unit's cycles."""
    angles = [2 * np.pi * (values % _SECONDS[period]) / _SECONDS[period] for period in CYCLES.get(unit, ())]
    return np.column_stack([values, *(wave(angle).round(7) for angle in angles for wave in (np.sin, np.cos))])


def has_clock(values: np.ndarray) -> bool:
    """Whether any of these instants is not a midnight."""
    return bool((values % _DAY > 0).any())


def _date_parts(word: str) -> dict[str, Any] | None:
    return next((found.groupdict() for form in _DATES if (found := form.fullmatch(word))), None)


def _instant(word: str, order: str | None) -> float | None:
    if not (parts := _date_parts(word)):
        return None
    if "a" in parts:
        parts["d"], parts["m"] = (parts["b"], parts["a"]) if order == "month_first" else (parts["a"], parts["b"])
    year = int(parts["y"])
    year += 0 if len(parts["y"]) == 4 else 1900 if year >= 69 else 2000
    try:
        day = datetime.date(year, int(parts.get("m") or _MONTH_NUMBERS[parts["name"]]), int(parts.get("d", 1)))
    except ValueError:
        return None
    zone = parts["zone"] or "+0"
    ahead = int(zone) * 3600 + int(zone[0] + (parts["zone_min"] or "0")) * 60
    return (day.toordinal() - _EPOCH) * _DAY + _clock(parts) - ahead


def _clock(parts: Any) -> float:
    if not parts["h"]:
        return 0
    hours = int(parts["h"]) % 12 + 12 * (parts["half"] == "pm") if parts["half"] else int(parts["h"])
    return hours * 3600 + int(parts["min"]) * 60 + float((parts["s"] or "0").replace(",", "."))


def _duration(word: str) -> float | None:
    if iso := _ISO_DURATION.fullmatch(word):
        word = iso[1] + iso[2].replace("m", "mo") + (iso[3] or "")
    found = _DURATION.fullmatch(word)
    if not found or not (found["amounts"] or found["h"]):
        return None
    amounts = sum(float(n.replace(",", ".")) * _SECONDS[unit] for n, unit in _AMOUNT.findall(found["amounts"]))
    if not found["sign"]:
        return amounts + _clock(found)
    # pandas and Python write an hour before as -1 days +23:00:00.
    return _clock(found) - amounts if found["amounts"] else -_clock(found)

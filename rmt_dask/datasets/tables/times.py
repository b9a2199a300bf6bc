"""Dates, times of day and durations, and time zones.

A typed column of dates has pandas' type for them, with or without a zone. If its cells differ in
their offset from UTC, as in summer and winter, it holds Timestamps as objects.
"""

import re
import warnings
from collections.abc import Collection
from datetime import timezone
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ... import checks
from ...linalg.arrays import Array
from .raw import BadCell
from .words import Words

ISO = "ISO8601"  # pandas' name for year-month-day
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = (
    r"\d{1,4}(?:-\d\d?-|/\d\d?/)\d{1,4}",
    r"\d\d?\.\d\d?\.\d{4}|(?:\d\d)?\d\d\.\d\d\.\d\d",
    r"(?:19|20)\d\d[-/](?:0\d|1[0-2])",
    rf"\d\d?[ -]?{_MONTH}[ -]?\d{{2,4}}",
    rf"{_MONTH} (?:\d\d?,? )?\d{{4}}",
    rf"[a-z]{{3}} {_MONTH} +\d\d? [\d:]{{5,8}}(?: \S+)? \d{{4}}",  # as C's ctime writes them
)
DATE_LIKE = rf"(?i)(?:[a-z]{{3,9}}, )?(?:{'|'.join(_DATE_FORMS)})(?:,?[ T]\d.*)?"
_CLOCK = (
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"(?:\pZ?(?P<half>[ap])\.?m\.?)?"
)
DURATION = rf"(?i)(?P<minus>-?)(?:(?P<days>\d+) days?,? ?\+?)?(?:{_CLOCK})?"
_ZONE = r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?(?P<east>[-+]\d\d):?(?P<east_minutes>\d\d)?)"
_TIME_LIKE = rf"{DURATION}(?: ?{_ZONE})?"
_MOMENT = rf"(?is)(?P<day>.*?)(?:(?P<time>,?[ T]{_CLOCK}|T\d+) ?{_ZONE}?)?"
# How a column spells its durations, where 59:30 could be hours and minutes, or minutes and seconds.
_TWO_PARTS, _THREE_PARTS = "h:mm", "h:mm:ss"
_HOUR = pd.Timedelta(hours=1)


def _parts(texts: Any, pattern: str) -> pd.DataFrame:
    """Return each text's named groups as columns. A group that did not take part is empty."""
    found = pc.extract_regex(texts, f"^(?:{pattern})$")
    return pa.Table.from_struct_array(found).to_pandas().fillna("")


def _number(digits: pd.Series) -> pd.Series:
    return digits.where(digits != "", "0").astype(float)


def _clock_seconds(parts: pd.DataFrame) -> pd.Series:
    """Return the seconds since midnight. An hour such as 13 pm gives NaN."""
    hours, half = _number(parts.hours), parts.half.str.lower()
    hours = hours.where(half == "", (hours % 12 + np.where(half == "p", 12, 0)).where(hours <= 12))
    return 3600 * hours + 60 * _number(parts.minutes) + _number(parts.seconds)


def _duration_format(words: Words, parts: pd.DataFrame, trained: str | None) -> str | None:
    """Say how durations are spelled. Refuse 59:30 beside 1:02:03, here or in training."""
    is_bare = (parts.hours != "") & (parts.half == "") & (parts.days == "")
    is_short, is_long = is_bare & (parts.seconds == ""), is_bare & (parts.seconds != "")
    is_past_a_day = is_short & (_number(parts.hours) > 23)
    fault = "could be hours and minutes, or minutes and seconds"
    cure = "Write each as hours, minutes and seconds."
    if is_long.any():
        # A clock that leaves out zero seconds pads its hours. A stopwatch does not.
        is_stopwatch = (is_long & (parts.hours.str.len() == 1)).any()
        unclear = is_short if is_stopwatch else is_past_a_day
        words.refuse(unclear, f"{fault}, beside {words.texts[is_long].iloc[0]!r}. {cure}")
    if trained == _THREE_PARTS:
        words.refuse(is_past_a_day, f"{fault}, and training had three parts. {cure}")
    if trained == _TWO_PARTS:
        words.refuse(is_long, f"has three parts, and training had two, which {fault}. Give two.")
    if is_past_a_day.any():
        return _TWO_PARTS
    return _THREE_PARTS if is_long.any() else None


def are_time_like(words: Words) -> Array:
    """Mark the times and durations. A zone by itself, such as Z or UTC, is only a word."""
    return np.asarray(words.filled & words.matching(_TIME_LIKE) & ~words.matching(f"(?i){_ZONE}"))


def seconds(words: Words, trained_format: str | None) -> tuple[Array, str | None]:
    """Read times of day, such as 7:25 pm, and durations, such as 2 days 19:25:39.

    Return their format too, by which new rows are checked.
    """
    is_duration, parts = words.matching(DURATION), _parts(words.arrow, DURATION)
    words.refuse(
        ~is_duration & are_time_like(words),
        "is a time with a zone but no date. Add the date, or leave out the zone.",
    )
    values = _duration_seconds(parts)
    words.refuse(words.filled & (values.isna() | ~is_duration), "is not a time like 19:25:39.")
    form = _duration_format(words, parts, trained_format)
    return np.asarray(np.where(words.filled, values, np.nan)[words.codes]), form


def _duration_seconds(parts: pd.DataFrame) -> pd.Series:
    sign, days = np.where(parts.minus == "", 1, -1), 86400 * _number(parts.days)
    # Python and pandas write minus one hour as -1 days +23:00:00.
    return sign * days + np.where(parts.days == "", sign, 1) * _clock_seconds(parts)


def seconds_by_text(texts: Collection[str]) -> dict[str, float]:
    """Return the seconds of those texts that are times or durations."""
    clocks = [text for text in texts if ":" in text]
    if not clocks:
        return {}
    parts = _parts(pa.array(clocks, pa.large_string()), DURATION)
    values = _duration_seconds(parts).where(parts.hours != "").set_axis(clocks)
    return dict(values.dropna().items())


def _guessed_formats(days: pd.Series) -> list[str]:
    """List what these dates may be in. Nobody writes the year, then the day, then the month."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the other order
        guesses = {
            guess_datetime_format(text, dayfirst=dayfirst and not text[:4].isdigit())
            for text in days[:20]
            for dayfirst in (True, False)
        }
    return [ISO, *sorted(filter(None, guesses))]


def _local_times(words: Words, parts: pd.DataFrame, usual: str | None) -> tuple[pd.Series, str]:
    """Read the dates in the ``usual`` format, or else in the only one that reads every cell."""
    clock = _clock_seconds(parts)
    clock = pd.to_timedelta((1e9 * clock.where(clock < 86400)).round(), unit="ns").dt.floor("us")

    def read(form: str) -> pd.Series:
        has_clock = "%H" in form or "%I" in form
        is_whole = has_clock | (parts.hours == "")  # a clock without colons is left to pandas
        texts = (parts.day + parts.time.where(is_whole, "")).where(words.filled)
        found = in_utc(pd.to_datetime(texts, format=form, errors="coerce", utc=True))
        return found if has_clock else found + clock.dt.as_unit("us")

    formats = _guessed_formats(parts.day[words.matching(DATE_LIKE)])
    if usual and usual != ISO:
        usual_day = re.split(r",?[ T]%[HI]", usual)[0]
        for form in (re.sub(r"(?<=[MSfp]) ?%[zZ]$|(?<=[Sf])Z$", "", usual), usual_day, usual):
            found = read(form)
            if found.count() == words.filled.sum():
                return found, usual
        # A table that mixes both orders of day and month must not be read a block at a time.
        swapped = usual_day.translate(str.maketrans("dm", "md"))
        formats = [usual_day, *(form for form in formats if form != swapped)]
    readings = {form: read(form) for form in formats}
    best = max(formats, key=lambda form: readings[form].count())
    words.refuse(
        readings[best].isna() & words.filled,
        f"is not a date like {'2024-12-31' if best == ISO else best}. If the dates are spelled "
        f"otherwise, give their format, such as {checks.argument('date_format', '%d/%m/%y')}.",
    )
    for form, found in readings.items():
        if found.count() == words.filled.sum():
            words.refuse(
                words.filled & (found != readings[best]),
                f"could be either of two days. Give {checks.argument('date_format', best)} or "
                f"{checks.argument('date_format', form)}.",
            )
    return readings[best], best


def dates(words: Words, usual_format: str | None) -> tuple[pd.Series, str]:
    """Read a column of dates, and return their format too."""
    parts = _parts(words.arrow, _MOMENT)
    local, form = _local_times(words, parts, usual_format)
    has_zone = parts.zone != ""
    if has_zone.any():
        words.refuse(
            words.filled & ~has_zone,
            f"has no time zone, and others have {parts.zone[has_zone].iloc[0]}. Give all one.",
        )
        minutes = _number(parts.east_minutes) * np.where(parts.east.str.startswith("-"), -1, 1)
        east = pd.to_timedelta(60 * _number(parts.east) + minutes, unit="min").where(has_zone)
        words.refuse(east.abs() >= 24 * _HOUR, "has a time zone that does not exist.")
        local = _with_offsets(local - east.dt.as_unit("us"), east)
    return local.take(words.codes).reset_index(drop=True), form


def in_utc(moments: pd.Series) -> pd.Series:
    """Return dates in universal time, without a zone. Those that have none stay as they are."""
    return pd.to_datetime(moments, utc=True).dt.tz_localize(None).dt.as_unit("us")


def offsets(moments: pd.Series) -> pd.Series:
    """Return how far the local clock of each date is ahead of universal time."""
    if moments.dtype == object:
        return pd.to_timedelta(moments.map(lambda moment: moment.utcoffset(), na_action="ignore"))
    return moments.dt.tz_localize(None).dt.as_unit("us") - in_utc(moments)


def _with_offsets(utc: pd.Series, east: pd.Series) -> pd.Series:
    groups = utc.dt.tz_localize("UTC").groupby(east)
    zoned = [some.dt.tz_convert(timezone(offset)) for offset, some in groups]
    return pd.concat(zoned).reindex(utc.index)


def _offset_name(offset: Any) -> str:
    return timezone(offset).tzname(None).removeprefix("UTC") or "+00:00"


def zone_of(moments: pd.Series) -> str:
    """Name the zone, as in "Asia/Tokyo", or else list the offsets. Dates without one give ""."""
    if moments.dtype != object and moments.dt.tz is None:
        return ""
    zone = getattr(moments.dtype, "tz", None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # of zoneinfo, or of pytz
    return name or " ".join(map(_offset_name, sorted(offsets(moments).dropna().unique())))


def in_zone(moments: pd.Series, zone: str | None) -> pd.Series:
    """Put new dates on the clock of training's ``zone``. A model of format 1 has None, for UTC."""
    if zone is None or moments.isna().all():
        return in_utc(moments)
    own, first = zone_of(moments), int(moments.notna().argmax())
    if bool(own) != bool(zone):
        raise BadCell(
            first, f"its time zone is {own or 'not given'}, and training had {zone or 'none'}."
        )
    if not zone.startswith(("+", "-")):
        return pd.to_datetime(moments, utc=True).dt.tz_convert(zone) if zone else moments
    trained = [pd.Timedelta(f"{offset}:00") for offset in zone.split()]
    east, utc = offsets(moments), pd.Timedelta(0)
    if len(trained) == 1:
        is_summer_time = ((east - trained[0]).abs() == _HOUR) & (east != utc) & (trained[0] != utc)
        return _with_offsets(in_utc(moments), east.where(is_summer_time | east.isna(), trained[0]))
    if utc not in trained and (east == utc).any():
        fault = f"it is in UTC, and training had the time zones {zone}. Give the local time."
        raise BadCell(int((east == utc).argmax()), fault)
    return moments

"""Gives `time` and `datetime` the job's time zone, since WASI's C library knows only UTC."""

import bisect
import calendar
import gc
import logging
import re
import sys
import time
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Any, NamedTuple

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_real_strftime, _real_asctime = time.strftime, time.asctime
_real_from_timestamp = datetime.fromtimestamp
_real_timestamp, _real_as_timezone = datetime.timestamp, datetime.astimezone


class Period(NamedTuple):
    since: int
    offset: int
    is_summer: bool
    name: str


_periods = [Period(0, 0, False, "UTC")]


def use(periods: list[Period]) -> None:
    """`periods` are in the order of time. The first also holds for all time before it."""
    _periods[:] = periods
    now = _period_at(time.time())
    near = [each for each in periods if abs(each.since - now.since) < 366 * _DAY]
    winter, summer = (
        next((each for each in [now, *near] if each.is_summer == is_summer), now)
        for is_summer in (False, True)
    )
    vars(time).update(timezone=-winter.offset, altzone=-summer.offset)
    vars(time).update(tzname=(winter.name, summer.name), daylight=int(summer.is_summer))


def track() -> None:
    """It must come before the modules that keep a reference to one of `time`'s functions."""
    functions: list[Any] = [localtime, mktime, strftime, asctime, ctime]
    for function in functions:
        # Like a built-in function, it must not become a method where a class holds it.
        setattr(time, function.__name__, staticmethod(function))
    logging.Formatter.converter = time.localtime
    # NumPy and `isinstance` need these very classes, and they refuse new attributes.
    (of_datetime,), (of_date,) = (gc.get_referents(vars(kind)) for kind in (datetime, date))
    of_datetime.update(timestamp=timestamp, astimezone=astimezone)
    of_datetime.update(now=classmethod(now), fromtimestamp=classmethod(fromtimestamp))
    of_date.update(today=classmethod(today), fromtimestamp=classmethod(date_fromtimestamp))
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()


def localtime(seconds: float | None = None, /) -> time.struct_time:
    seconds = time.time() if seconds is None else seconds
    period = _period_at(seconds)
    fields = time.gmtime(seconds + period.offset)[:8]
    return time.struct_time((*fields, int(period.is_summer), period.name, period.offset))


def mktime(fields: Any, /) -> float:
    wall = calendar.timegm(fields)
    return float(wall - _period_showing(wall, is_second=fields[8] == 0).offset)


def strftime(layout: str, fields: Any = None, /) -> str:
    fields = localtime() if fields is None else fields
    if getattr(fields, "tm_zone", None) is not None:
        zone = timezone(timedelta(seconds=fields.tm_gmtoff), fields.tm_zone)
        moment = _EPOCH.replace(tzinfo=zone)
        own = {"%z": moment.isoformat()[19:].replace(":", ""), "%Z": fields.tm_zone}
        layout = re.sub("%.", lambda found: own.get(found[0], found[0]), layout)
    return _real_strftime(layout, tuple(fields))


def asctime(fields: Any = None, /) -> str:
    return _real_asctime(localtime() if fields is None else fields)


def ctime(seconds: float | None = None, /) -> str:
    return asctime(localtime(seconds))


def now(kind: type[datetime], tz: tzinfo | None = None) -> datetime:
    return kind.fromtimestamp(time.time(), tz)


def today(kind: type[date]) -> date:
    return kind.fromtimestamp(time.time())


def fromtimestamp(kind: type[datetime], timestamp: float, tz: tzinfo | None = None) -> datetime:
    offset = _period_at(timestamp).offset
    moment = _real_from_timestamp(timestamp, tz or timezone(timedelta(seconds=offset)))
    if tz is None:
        is_repeated = _period_showing(timestamp + offset, is_second=False).offset != offset
        moment = moment.replace(tzinfo=None, fold=int(is_repeated))
    return kind.combine(moment.date(), moment.timetz())


def date_fromtimestamp(kind: type[date], timestamp: float) -> date:
    return kind(*localtime(timestamp)[:3])


def timestamp(self: datetime) -> float:
    return _real_timestamp(_aware(self))


def astimezone(self: datetime, tz: tzinfo | None = None) -> datetime:
    return _real_as_timezone(_aware(self), tz or _zone(_period_at(timestamp(self))))


def _aware(moment: datetime) -> datetime:
    if moment.utcoffset() is not None:
        return moment
    wall = _real_timestamp(moment.replace(tzinfo=UTC))
    return moment.replace(tzinfo=_zone(_period_showing(wall, is_second=bool(moment.fold))))


def _zone(period: Period) -> timezone:
    return timezone(timedelta(seconds=period.offset), period.name)


def _period_at(seconds: float) -> Period:
    return _periods[max(0, bisect.bisect(_periods, seconds, key=lambda each: each.since) - 1)]


def _period_showing(wall: float, is_second: bool) -> Period:
    """The period in which the clock shows this time. It shows some twice, as it is put back."""
    around = [_period_at(wall - _DAY), _period_at(wall + _DAY)]
    fitting = [each for each in around if _period_at(wall - each.offset) == each] or around
    return fitting[-1 if is_second else 0]

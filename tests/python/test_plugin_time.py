"""A plugin's clock shows the job's time zone."""

import textwrap
import time

import pytest

import callbox

READINGS = """
import logging, time
from datetime import UTC, date, datetime

def readings(moments):
    found = [time.timezone, time.altzone, time.daylight, time.tzname]
    for seconds in moments:
        local, fields = datetime.fromtimestamp(seconds + 0.25), time.localtime(seconds)
        found += [local, local.timestamp(), local.astimezone(), local.astimezone(UTC), fields]
        found += [date.fromtimestamp(seconds), time.mktime(fields), time.ctime(seconds)]
        found.append(time.strftime("%c %z %Z %%z", fields))
        record = logging.makeLogRecord({"created": seconds, "msecs": 0})
        found.append(logging.Formatter().formatTime(record))
    for now in (datetime.now(), datetime.today(), datetime(*time.localtime()[:6])):
        found.append(round((now - datetime.now(UTC).replace(tzinfo=None)).total_seconds() / 900))
    return [repr(each) for each in found]
"""
CLOCK = """
class Clock(Plugin):
    def __init__(self, moments):
        self.moments = moments

    def on_train_end(self, logs):
        self.found = readings(self.moments)
"""


@pytest.mark.parametrize("zone", ["AAA-9:30", "EST5EDT,M3.2.0,M11.1.0"])
def test_the_time_is_that_of_the_script(dir, script, zone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        try:
            hours = range(int(time.time()) // 3600 * 3600, int(time.time()) + 366 * 86400, 3600)
            is_summer = [time.localtime(hour).tm_isdst for hour in hours]
            changes = [hours[n] for n in range(1, len(hours)) if is_summer[n] != is_summer[n - 1]]
            moments = [each + n for each in [hours[0], *changes] for n in (-1800, -1, 0, 1800)]
            with callbox.Run(dir, {"clock": script(READINGS + CLOCK, moments=moments)}) as run:
                pass
            exec(textwrap.dedent(READINGS), native := {})
            assert run.state()["clock"]["found"] == native["readings"](moments)
        finally:
            patch.undo()
            time.tzset()

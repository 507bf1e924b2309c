//! The job's time zone as plain data, since a guest can read neither `TZ` nor the zone's file.

use std::ffi::CStr;

use callbox_core::process::unix_millis;
use serde::{Deserialize, Serialize};

const WEEK: i64 = 7 * 86_400;
/// How far before and after today the changes of the clock are looked for.
const REACH: i64 = 2 * 53 * WEEK;

/// A time during which the clock is not put forward or back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Period {
    /// In seconds since 1970.
    pub since: i64,
    pub rule: Rule,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// The seconds that the clock is ahead of UTC.
    pub offset: i32,
    pub is_summer: bool,
    pub name: String,
}

/// The periods around today, in their order.
pub fn periods() -> Vec<Period> {
    let now = (unix_millis() / 1000) as i64;
    let mut periods = vec![Period { since: now - REACH, rule: rule_at(now - REACH) }];
    for week in (now - REACH..now + REACH).step_by(WEEK as usize) {
        let (mut before, mut since) = (week, week + WEEK);
        let (old, rule) = (&periods[periods.len() - 1].rule, rule_at(since));
        if rule == *old {
            continue;
        }
        while since - before > 1 {
            let middle = before.midpoint(since);
            *(if rule_at(middle) == *old { &mut before } else { &mut since }) = middle;
        }
        periods.push(Period { since, rule });
    }
    periods
}

fn rule_at(seconds: i64) -> Rule {
    // SAFETY: zeros are a valid `tm`. `localtime_r` writes only to that, and leaves in `tm_zone`
    // either null or text that the C library keeps.
    unsafe {
        let mut fields: libc::tm = std::mem::zeroed();
        if libc::localtime_r(&seconds, &mut fields).is_null() || fields.tm_zone.is_null() {
            return Rule::default();
        }
        Rule {
            offset: fields.tm_gmtoff as i32,
            is_summer: fields.tm_isdst > 0,
            name: CStr::from_ptr(fields.tm_zone).to_string_lossy().into(),
        }
    }
}

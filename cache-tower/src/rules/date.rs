//! HTTP dates, in their three formats and any letter case.

use std::time::{SystemTime, UNIX_EPOCH};

use cache_core::raw::Millis;
use http::header::{HeaderMap, HeaderName};

/// The time in the first line of a date field, counted from 1970.
pub(crate) fn date(headers: &HeaderMap, name: HeaderName) -> Option<Millis> {
    let text = headers.get(name)?.to_str().ok()?;
    parse(text).map(since_epoch)
}

pub(crate) fn since_epoch(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).map_or(0, |span| span.as_millis() as Millis)
}

fn parse(text: &str) -> Option<SystemTime> {
    if let Ok(time) = httpdate::parse_http_date(text) {
        return Some(time);
    }
    httpdate::parse_http_date(&in_standard_case(text)).ok()
}

/// `httpdate` accepts only the standard's own case, as in `Sun, 06 Nov 1994 08:49:37 GMT`.
fn in_standard_case(text: &str) -> String {
    let mut standard = String::with_capacity(text.len());
    let mut is_in_word = false;
    for letter in text.chars() {
        standard.push(if is_in_word { letter.to_ascii_lowercase() } else { letter.to_ascii_uppercase() });
        is_in_word = letter.is_ascii_alphabetic();
    }
    standard.replace("Gmt", "GMT")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_format_and_case_gives_the_same_moment(seconds in 0..3_000_000_000_u64, cases: u64) {
            let time = UNIX_EPOCH + Duration::from_secs(seconds);
            let fixed = httpdate::fmt_http_date(time);
            let [weekday, day, month, year, clock] = [0..3, 5..7, 8..11, 12..16, 17..25].map(|part| &fixed[part]);
            let weekdays = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
            let long_weekday = weekdays.iter().find(|long| long.starts_with(weekday)).unwrap();
            let rfc_850 = format!("{long_weekday}, {day}-{month}-{} {clock} GMT", &year[2..]);
            let asctime = format!("{weekday} {month} {:>2} {clock} {year}", day.trim_start_matches('0'));
            for text in [&fixed, &rfc_850, &asctime] {
                let recase = |(place, c): (usize, char)| if cases >> place & 1 == 1 { c.to_ascii_uppercase() } else { c };
                let text: String = text.to_lowercase().chars().enumerate().map(recase).collect();
                prop_assert_eq!(parse(&text), Some(time), "{}", text);
            }
            prop_assert_eq!(parse(&fixed.replace("GMT", "CET")), None);
        }

        #[test]
        fn a_damaged_date_never_panics(place in 0..29_usize, junk in "\\PC{0,3}") {
            let mut text = "Sun, 06 Nov 1994 08:49:37 GMT".to_owned();
            text.replace_range(place..=place, &junk);
            prop_assert!(parse(&text).is_none_or(|time| time >= UNIX_EPOCH));
        }
    }
}

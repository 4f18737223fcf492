//! HTTP dates, in their three formats and as servers write them.

use std::time::{SystemTime, UNIX_EPOCH};

use cache_core::raw::Millis;
use http::header::{self, HeaderMap, HeaderName};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// The time in the first line of a date field, counted from 1970.
pub(crate) fn date(headers: &HeaderMap, name: HeaderName) -> Option<Millis> {
    let text = headers.get(&name)?.to_str().ok()?;
    // RFC 9111 takes a malformed `Expires` for the past, so there is no guessing at one.
    if name == header::EXPIRES && !has_standard_shape(text) {
        return None;
    }
    parse(text).map(since_epoch)
}

pub(crate) fn since_epoch(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).map_or(0, |span| span.as_millis() as Millis)
}

fn parse(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok().or_else(|| parse_loosely(text))
}

/// Takes any letter case, spacing and weekday, a day or an hour of one digit, and other names for GMT.
fn parse_loosely(text: &str) -> Option<SystemTime> {
    let text = text.to_ascii_lowercase();
    let words = Vec::from_iter(text.split([' ', ',', '-']).filter(|word| !word.is_empty()));
    let (day, month, year, clock) = match words[..] {
        [_, day, month, year, clock, "gmt" | "utc" | "ut" | "z" | "+0000" | "0000"] => (day, month, year, clock),
        [_, month, day, clock, year] => (day, month, year, clock),
        _ => return None,
    };
    let month = MONTHS.iter().find(|name| **name == month)?;
    let month = month[..1].to_ascii_uppercase() + &month[1..];
    let century = match year.len() {
        2 if year < "70" => "20",
        2 => "19",
        _ => "",
    };
    // `httpdate` does the calendar, and insists on the right weekday.
    let with = |weekday: &&str| {
        httpdate::parse_http_date(&format!("{weekday}, {day:0>2} {month} {century}{year} {clock:0>8} GMT")).ok()
    };
    WEEKDAYS.iter().find_map(with)
}

/// Allows only what cannot change the meaning of one of the three formats: the case, and how a day is padded.
fn has_standard_shape(text: &str) -> bool {
    let class_of = |letter: char| match letter {
        'a'..='z' => 'a',
        '0'..='9' => '9',
        other => other,
    };
    let text = text.trim().to_ascii_lowercase();
    let shape = String::from_iter(text.trim_end_matches(" gmt").chars().map(class_of));
    let after_weekday = shape.trim_start_matches('a');
    match (shape.len() - after_weekday.len(), text.ends_with(" gmt")) {
        (3, true) => [", 99 aaa 9999 99:99:99", ", 9 aaa 9999 99:99:99"].contains(&after_weekday),
        (6.., true) => [", 99-aaa-99 99:99:99", ", 99-aaa-9999 99:99:99"].contains(&after_weekday),
        (3, false) => {
            [" aaa 99 99:99:99 9999", " aaa  9 99:99:99 9999", " aaa 9 99:99:99 9999"].contains(&after_weekday)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    #[test]
    fn dates_are_read_as_servers_write_them_and_expires_only_in_a_standard_shape() {
        let read =
            |name: HeaderName, text: &str| date(&HeaderMap::from_iter([(name.clone(), text.parse().unwrap())]), name);
        let moment = Some(2_543_536_878_000);
        for text in [
            "Mon, 08 Aug 2050 02:01:18 GMT",
            "Thu, 8 Aug 2050 02:01:18 GMT",
            "Thursday, 08-Aug-50 02:01:18 GMT",
            "Monday, 08-Aug-2050 02:01:18 GMT",
            "Thu Aug  8 02:01:18 2050",
            "Mon Aug 8 02:01:18 2050",
        ] {
            assert_eq!([read(header::EXPIRES, text), read(header::LAST_MODIFIED, text)], [moment; 2], "{text}");
        }
        for text in [
            "Mon, 08 Aug 2050 02:01:18 UTC",
            "Mon, 08 Aug 2050 02:01:18 +0000",
            "Mon, 08 Aug 50 02:01:18 GMT",
            "Mon 08 Aug 2050 02:01:18 GMT",
            "Mon, 08  Aug  2050 02:01:18 GMT",
            "Mon, 08-Aug-2050 02:01:18 GMT",
            "Mon, 08 Aug 2050 2:01:18 GMT",
        ] {
            assert_eq!([read(header::EXPIRES, text), read(header::LAST_MODIFIED, text)], [None, moment], "{text}");
        }
        for text in
            ["0", "Mon, 31 Feb 2050 02:01:18 GMT", "Mon, 08 Aug 2050 02.01.18 GMT", "Mon, 08 Aug 2050 02:01:18 +0100"]
        {
            assert_eq!(read(header::DATE, text), None, "{text}");
        }
    }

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

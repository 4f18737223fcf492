//! Keys for other crates' types, each behind the feature of that crate's name.
#![allow(unused_imports, reason = "used only behind features")]

use super::standard::keys;
use super::{CacheKey, KeyWriter, Kind};

#[cfg(feature = "bytes")]
keys! {
    [] bytes::Bytes => |bytes, key| key.push(&bytes[..]);
    [] bytes::BytesMut => |bytes, key| key.push(&bytes[..]);
}

#[cfg(feature = "uuid")]
keys! {
    [] uuid::Uuid => |id, key| key.fixed(Kind::Uuid, *id.as_bytes());
}

#[cfg(feature = "url")]
keys! {
    [] url::Url => |url, key| key.sized(Kind::Url, url.as_str().as_bytes());
}

#[cfg(feature = "rust_decimal")]
keys! {
    /// The scale counts: `1.5` and `1.50` print differently, so they are two keys.
    [] rust_decimal::Decimal => |number, key| {
        key.fixed(Kind::Decimal, number.mantissa().to_le_bytes());
        key.push(&(number.scale(), number.is_sign_negative()));
    };
}

#[cfg(feature = "chrono")]
keys! {
    [] chrono::NaiveDate => |date, key| {
        key.fixed(Kind::Date, chrono::Datelike::year(date).to_le_bytes());
        key.push(&chrono::Datelike::ordinal(date));
    };
    [] chrono::NaiveTime => |time, key| {
        key.fixed(Kind::Time, chrono::Timelike::num_seconds_from_midnight(time).to_le_bytes());
        key.push(&chrono::Timelike::nanosecond(time));
    };
    [] chrono::NaiveDateTime => |moment, key| key.push(&(moment.date(), moment.time()));
    [] chrono::FixedOffset => |offset, key| key.fixed(Kind::Offset, offset.local_minus_utc().to_le_bytes());
    /// The offset counts: one instant in two offsets is two keys.
    [Z: chrono::TimeZone] chrono::DateTime<Z> => |moment, key| {
        key.push(&(moment.naive_utc(), chrono::Offset::fix(moment.offset())));
    };
    [] chrono::TimeDelta => |length, key| key.push(&(length.num_seconds(), length.subsec_nanos()));
}

#[cfg(feature = "time")]
keys! {
    [] time::Date => |date, key| {
        key.fixed(Kind::Date, date.year().to_le_bytes());
        key.push(&u32::from(date.ordinal()));
    };
    [] time::Time => |time, key| {
        let (hours, minutes, seconds, nanos) = time.as_hms_nano();
        let seconds = (u32::from(hours) * 60 + u32::from(minutes)) * 60 + u32::from(seconds);
        key.fixed(Kind::Time, seconds.to_le_bytes());
        key.push(&nanos);
    };
    [] time::PrimitiveDateTime => |moment, key| key.push(&(moment.date(), moment.time()));
    [] time::UtcOffset => |offset, key| key.fixed(Kind::Offset, offset.whole_seconds().to_le_bytes());
    /// The offset counts: one instant in two offsets is two keys.
    [] time::OffsetDateTime => |moment, key| {
        key.fixed(Kind::Instant, moment.unix_timestamp_nanos().to_le_bytes());
        key.push(&moment.offset());
    };
    [] time::Duration => |length, key| key.push(&(length.whole_seconds(), length.subsec_nanoseconds()));
}

#[cfg(feature = "serde_json")]
keys! {
    /// The order of an object's members does not count. `1` and `1.0` are two keys.
    [] serde_json::Value => |value, key| {
        key.fixed(Kind::Json, []);
        match value {
            Self::Null => key.fixed(Kind::None, []),
            Self::Bool(flag) => key.push(flag),
            Self::Number(number) => key.push(number),
            Self::String(text) => key.push(text),
            Self::Array(items) => key.push(items),
            Self::Object(members) => key.push(members),
        }
    };
    [] serde_json::Map<String, serde_json::Value> => |members, key| key.unordered(Kind::Map, members.iter());
    [] serde_json::Number => |number, key| match number.as_i128() {
        Some(integer) => key.push(&integer),
        // As text, since `arbitrary_precision` numbers do not fit a float.
        None => key.sized(Kind::Decimal, number.to_string().as_bytes()),
    };
}

#[cfg(feature = "actix-web")]
keys! {
    [T: CacheKey] actix_web::web::Path<T> => |path, key| key.push(&**path);
    [T: CacheKey] actix_web::web::Query<T> => |query, key| key.push(&query.0);
    [T: CacheKey] actix_web::web::Json<T> => |json, key| key.push(&json.0);
    [T: CacheKey] actix_web::web::Form<T> => |form, key| key.push(&form.0);
}

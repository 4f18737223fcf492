//! A request field's value, without the differences that its definition says do not matter.
//!
//! The result is itself a valid way to write the value, and ends in `, ` as the written form does.

use http::HeaderMap;

use super::fields::{lines, members, split};

pub(super) fn write(request: &HeaderMap, name: &str, text: &mut Vec<u8>) {
    let items = || members(request, name);
    let mut normal: Vec<Vec<u8>> = match name {
        "accept-charset" | "accept-encoding" | "accept-language" | "te" => items().map(weighted_token).collect(),
        "accept" => items().map(media_range).collect(),
        "access-control-request-headers" | "content-language" => items().map(<[u8]>::to_ascii_lowercase).collect(),
        "cache-control" | "prefer" | "sec-ch-ua" | "via" | "x-forwarded-for" => items().map(<[u8]>::to_vec).collect(),
        "cookie" => {
            let pairs = lines(request, name).flat_map(|line| line.split(|byte| *byte == b';')).map(<[u8]>::trim_ascii);
            Vec::from_iter(request.contains_key(name).then(|| Vec::from_iter(pairs).join(&b"; "[..])))
        }
        _ => lines(request, name).map(|line| line.trim_ascii().to_vec()).collect(),
    };
    if matches!(name, "accept-charset" | "accept-encoding" | "accept-language") {
        normal.sort_unstable();
    }
    for item in normal {
        text.extend(item);
        text.extend(b", ");
    }
}

fn weighted_token(item: &[u8]) -> Vec<u8> {
    let normal = media_range(item);
    if is_well_formed(item) { normal.to_ascii_lowercase() } else { normal }
}

/// A service may ignore an item that breaks the grammar, so such an item must not pass for a valid one.
fn is_well_formed(item: &[u8]) -> bool {
    split(item, b";").all(|piece| match piece.trim_ascii() {
        [b'q' | b'Q', b'=', weight @ ..] => is_weight(weight),
        piece => !piece.windows(2).any(|pair| matches!(pair, [b' ' | b'\t', b'='] | [b'=', b' ' | b'\t'])),
    })
}

fn is_weight(text: &[u8]) -> bool {
    match text {
        [b'0' | b'1'] => true,
        [b'0', b'.', decimals @ ..] => decimals.len() <= 3 && decimals.iter().all(u8::is_ascii_digit),
        [b'1', b'.', decimals @ ..] => decimals.len() <= 3 && decimals.iter().all(|digit| *digit == b'0'),
        _ => false,
    }
}

/// The value of a parameter keeps its case, which may matter.
fn media_range(item: &[u8]) -> Vec<u8> {
    if !is_well_formed(item) {
        return item.to_vec();
    }
    let mut pieces = Vec::new();
    for piece in split(item, b";") {
        let mut halves = piece.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        let name = halves.next().unwrap_or_default().to_ascii_lowercase();
        match (&name[..], halves.next()) {
            (_, None) => pieces.push(name),
            (b"q", Some(weight)) if shortest_weight(weight) == b"1" => {}
            (b"q", Some(weight)) => pieces.push([b"q=", shortest_weight(weight)].concat()),
            (name, Some(value)) => pieces.push([name, value].join(&b'=')),
        }
    }
    pieces.join(&b';')
}

/// `0.50` is `0.5`, and `1.0` is `1`.
fn shortest_weight(mut weight: &[u8]) -> &[u8] {
    while weight.contains(&b'.')
        && let [rest @ .., b'0' | b'.'] = weight
    {
        weight = rest;
    }
    weight
}

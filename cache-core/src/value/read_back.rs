//! Whether another pod would get the same value from the store. One that would change stays in its pod.

use std::any::Any;
use std::fmt::{self, Debug, Write};

use super::difference::first_difference;
use super::erased::{Comparison, ValueType};
use super::outline::Outline;
use super::type_info::is_standard;

const FIX: &str = "change its serde attributes, or give a `compare` that says which differences count";

/// Decodes `bytes` as another pod would, and compares the result with `value` in each way that the type allows. The
/// error says what is wrong and how to mend it. It shows no content, which may be a secret.
pub(crate) fn check_reads_back(
    value_type: &ValueType,
    outline: &Outline,
    compare: Option<&Comparison>,
    value: &dyn Any,
    bytes: &[u8],
) -> Result<(), String> {
    let traits = value_type.traits;
    let sees_all_fields = traits.as_debug.is_some() || traits.is_equal.is_some();
    if !value_type.has_default_codec() && !sees_all_fields {
        return Ok(());
    }
    let copy = value_type.decode(bytes).map_err(|cause| {
        format!(
            "it does not read back from its own encoding: {:.200}; change its serde attributes, or give a `codec`",
            without_quoted_text(&cause.to_string()),
        )
    })?;
    let differs = |part: &str| Err(format!("{part} would differ in other pods, as with `#[serde(skip)]`; {FIX}"));
    if let Some(compare) = compare {
        return if compare.is_same(value, &*copy) { Ok(()) } else { differs("by its `compare`, it") };
    }
    // These types lose nothing in the default encoding, so most plain values cost no comparison.
    if value_type.has_default_codec() && is_standard(value_type.name) {
        return Ok(());
    }
    if let Some(as_debug) = traits.as_debug
        && let Some(part) = difference_in_debug(as_debug(value), as_debug(&*copy))
    {
        return differs(&part);
    }
    // A value with a NaN in it is not even equal to itself.
    if traits.is_equal.is_some_and(|is_equal| !is_equal(value, &*copy) && is_equal(value, value)) {
        return differs("by `==`, it");
    }
    if !value_type.has_default_codec() {
        return Ok(());
    }
    if !value_type.encode(&*copy).is_ok_and(|again| has_same_bytes_in_any_order(&again.bytes, bytes)) {
        return differs("one of its fields");
    }
    // `Debug` is no proof here, since it often leaves out the very field that serde does, such as a secret.
    match outline.hides_fields.filter(|_| traits.is_equal.is_none()) {
        Some(name) => Err(format!("`{name}` has a field that serde skips, which other pods may not get right; {FIX}")),
        None => Ok(()),
    }
}

/// serde's errors quote the text that they did not expect.
fn without_quoted_text(message: &str) -> String {
    match (message.find('"'), message.rfind('"')) {
        (Some(first), Some(last)) => format!("{}…{}", &message[..first], &message[last + 1..]),
        _ => message.to_owned(),
    }
}

/// The quick comparison takes no memory. It fails for equal maps too, whose order differs from one copy to the next.
fn difference_in_debug(value: &dyn Debug, copy: &dyn Debug) -> Option<String> {
    if checksum_of(value) == checksum_of(copy) {
        return None;
    }
    first_difference(&format!("{value:#?}"), &format!("{copy:#?}"))
}

fn checksum_of(value: &dyn Debug) -> u32 {
    struct Checksum(crc32fast::Hasher);

    impl Write for Checksum {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.update(text.as_bytes());
            Ok(())
        }
    }

    let mut checksum = Checksum(crc32fast::Hasher::new());
    _ = write!(checksum, "{value:?}");
    checksum.0.finalize()
}

/// The members of a map or a set may come in another order.
fn has_same_bytes_in_any_order(first: &[u8], second: &[u8]) -> bool {
    let counts = |bytes: &[u8]| {
        let mut counts = [0_u32; 256];
        bytes.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
        counts
    };
    first == second || counts(first) == counts(second)
}

//! Splits a protobuf message into its fields, which needs no schema.

/// Messages that are nested deeper than this are taken as plain bytes.
pub(super) const MAX_DEPTH: u8 = 32;

pub(super) struct Field<'a> {
    /// The field's number and its wire type.
    pub tag: u64,
    pub value: Value<'a>,
    /// All of the field's bytes. A delimited value is their end.
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Delimited(&'a [u8]),
}

impl Field<'_> {
    pub fn number(&self) -> u64 {
        self.tag >> 3
    }
}

/// `None` if the bytes are no message, or have one of proto2's groups.
pub(super) fn fields(mut rest: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let start = rest;
        // Decoders do not agree on what a larger tag means.
        let tag = take_varint(&mut rest).filter(|tag| u32::try_from(*tag).is_ok())?;
        let value = match tag & 7 {
            0 => Value::Varint(take_varint(&mut rest)?),
            1 => Value::Fixed(rest.split_off(..8)?),
            5 => Value::Fixed(rest.split_off(..4)?),
            2 => {
                let length = usize::try_from(take_varint(&mut rest)?).ok()?;
                Value::Delimited(rest.split_off(..length)?)
            }
            _ => return None,
        };
        fields.push(Field { tag, value, bytes: &start[..start.len() - rest.len()] });
    }
    Some(fields)
}

fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

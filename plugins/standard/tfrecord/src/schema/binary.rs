//! `Schema { 1: Feature { 1: name, 6: type } }` in the wire format.

use super::FeatureType;

enum Content<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

pub fn features(mut schema: &[u8]) -> Option<Vec<(String, FeatureType)>> {
    let mut features = Vec::new();
    while !schema.is_empty() {
        let (1, Content::Bytes(mut feature)) = field(&mut schema)? else { continue };
        let (mut name, mut kind) = ("", FeatureType::default());
        while !feature.is_empty() {
            match field(&mut feature)? {
                (1, Content::Bytes(bytes)) => name = str::from_utf8(bytes).ok()?,
                (6, Content::Number(number)) => kind = FeatureType(number),
                _ => {}
            }
        }
        features.push((name.into(), kind));
    }
    Some(features)
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Content<'a>)> {
    let tag = varint(bytes)?;
    let len = match tag & 7 {
        0 => return Some((tag >> 3, Content::Number(varint(bytes)?))),
        1 => 8,
        2 => varint(bytes)?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, Content::Bytes(bytes.split_off(..len)?)))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

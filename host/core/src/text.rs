//! Text that people saved, typed or will read.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// Decodes a text file as editors and spreadsheets save it: UTF-8, or UTF-16 with a byte order
/// mark. The error says what is wrong.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map(Cow::Owned).map_err(|_| "it is not valid UTF-16".into())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
            Err(error) => {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                Err(format!("line {line} is not UTF-8; save the file as UTF-8"))
            }
        },
    }
}

/// `text` without the characters that a terminal would act on.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spaced = text.chars().map(|c| if c.is_whitespace() && c != '\r' { ' ' } else { c });
    spaced.filter(|&c| !c.is_control() && !reorders(c)).collect()
}

/// A plugin's message of several lines, indented so that none can pass for the host's own.
pub fn printable_lines(text: &str) -> String {
    const MOST: usize = 16 << 10;
    let text = &text[..text.floor_char_boundary(MOST)];
    text.trim_end().lines().map(printable).collect::<Vec<_>>().join("\n  ")
}

/// What to say after "there is no such thing as `word`".
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let word = word.trim().to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&word, other);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    printable(&match nearest {
        None => "there are none".into(),
        Some(nearest) if likeness(nearest) > 0.7 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("the choices are: {}", known.join(", ")),
    })
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::{printable, suggest};

    #[test]
    fn text_cannot_move_the_cursor_or_reorder_a_line() {
        assert_eq!(printable("a\x1b[2Jb\nc\u{202e}d\r"), "a[2Jb cd");
    }

    #[test]
    fn a_slip_gets_the_nearest_word_and_nonsense_gets_all() {
        assert_eq!(suggest("Pateince", ["patience", "mode"]), "did you mean `patience`?");
        assert_eq!(suggest("xyz", ["patience", "mode"]), "the choices are: patience, mode");
    }
}

//! One value, as text.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell {
    Missing,
    /// With the decimal mark that it was written with, if any.
    Number(f64, Option<char>),
    Text,
}

impl Cell {
    pub fn parse(text: &str) -> Self {
        let text = text.trim().to_lowercase().replace('\u{2212}', "-");
        let text = match text.as_str() {
            "" | "na" | "n/a" | "#n/a" | "<na>" | "null" | "none" | "-" => return Self::Missing,
            ".nan" | "#num!" | "nan(ind)" | "-nan(ind)" | "1.#qnan" | "-1.#ind" => "nan",
            ".inf" | "+.inf" | "∞" | "+∞" | "1.#inf" => "inf",
            "-.inf" | "-∞" | "-1.#inf" => "-inf",
            text => text,
        };
        let mark = text.chars().find(|c| ['.', ','].contains(c));
        text.replacen(',', ".", 1).parse().map_or(Self::Text, |number| Self::Number(number, mark))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Number(..))
    }
}

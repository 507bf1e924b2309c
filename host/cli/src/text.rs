//! Numbers, times and names as people read them.

/// To five significant digits, without trailing zeros.
pub fn number(value: f64) -> String {
    rounded(value, 5)
}

fn rounded(value: f64, digits: usize) -> String {
    let rounded = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    }
}

pub fn duration(seconds: f64) -> String {
    let minutes = (seconds / 60.0) as u64;
    match seconds {
        ..0.1 => format!("{seconds:.3} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{minutes} min {} s", seconds as u64 % 60),
        _ => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

/// "12.5 steps/s", or "3.0 s/step"
pub fn rate(per_second: f64, unit: &str) -> String {
    if per_second >= 1.0 {
        format!("{} {unit}s/s", rounded(per_second, 3))
    } else {
        format!("{}/{unit}", duration(1.0 / per_second))
    }
}

pub fn cut(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Sorts `trial-9` before `trial-10`.
pub fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    parts
        .map(|part| (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, part.into()))
        .collect()
}

/// Widens by way of text, so that 0.1 does not become 0.10000000149.
pub fn widen(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::{duration, natural_key, rate};

    #[test]
    fn times_have_a_fitting_unit() {
        let shown = [0.0123, 3.04, 125.0, 7260.0].map(duration);
        assert_eq!(shown, ["0.012 s", "3.0 s", "2 min 5 s", "2 h 1 min"]);
        assert_eq!([rate(12.345, "step"), rate(0.25, "epoch")], ["12.3 steps/s", "4.0 s/epoch"]);
    }

    #[test]
    fn numbers_in_names_sort_by_size() {
        assert!(natural_key("trial-9") < natural_key("trial-10"));
    }
}

//! What a registry's `WWW-Authenticate` header asks for.

#[derive(Debug, PartialEq)]
pub enum Challenge {
    /// The user's name and password, with each request.
    Basic,
    /// A token from the service at `realm`.
    Bearer { realm: String, service: Option<String> },
}

impl Challenge {
    pub fn parse(header: &str) -> Option<Self> {
        let (scheme, rest) = header.trim().split_once(' ').unwrap_or((header, ""));
        let parameters = parameters(rest);
        let get = |key: &str| {
            let found = parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
            found.map(|(_, value)| value.to_string())
        };
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer { realm: get("realm")?, service: get("service") }),
            _ => None,
        }
    }
}

/// Splits `a="x,y", b=z`.
fn parameters(mut text: &str) -> Vec<(&str, &str)> {
    let mut parameters = Vec::new();
    while let Some((name, rest)) = text.split_once('=') {
        let (rest, end) = rest.strip_prefix('"').map_or((rest, ','), |quoted| (quoted, '"'));
        let (value, rest) = rest.split_once(end).unwrap_or((rest, ""));
        parameters.push((name.trim_matches([',', ' ']), value));
        text = rest;
    }
    parameters
}

#[cfg(test)]
mod tests {
    use super::Challenge;

    #[test]
    fn a_comma_in_quotes_does_not_end_a_parameter() {
        let header = r#"bearer scope="repository:a:pull,push", Realm="https://t/x?a=b",service=s"#;
        let expected =
            Challenge::Bearer { realm: "https://t/x?a=b".into(), service: Some("s".into()) };
        assert_eq!(Challenge::parse(header), Some(expected));
        assert_eq!(Challenge::parse(r#"Basic realm="r""#), Some(Challenge::Basic));
        assert_eq!(Challenge::parse("Bearer"), None);
    }
}

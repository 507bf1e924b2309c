//! Finds the secrets among a user's settings, so that they never enter a run.
//!
//! Scripts pass all of their arguments as hyperparameters, and those reach the run folder, reports,
//! error messages, trackers and plugins. The rules here are narrow on purpose: a setting that is
//! taken for a secret can no longer tell one fit from another.

use std::ops::Range;

use crate::{Map, Value};

/// What stands in for a secret inside a longer text.
const MASK: &str = "***";
/// Every text under a name that ends in one of these words is a secret.
const SECRET_WORDS: &str = "accesskey accesstoken apikey apitoken auth authorization authtoken \
    credential credentials passphrase passwd password pwd secret secretkey secrets";
/// After one of these words, "key" and "token" mean a secret, and not a column or a piece of text.
const SERVICE_WORDS: &str = "access account api auth bearer client encryption github hf hub \
    huggingface license mlflow openai private refresh secret session signing wandb";
/// How the keys of some common services begin. These are found under any name.
const PREFIXES: [&str; 7] = ["AKIA", "ghp_", "github_pat_", "glpat-", "hf_", "sk-", "xoxb-"];
const QUOTES: [char; 2] = ['\'', '"'];

/// Takes out each entry that is a secret, and masks the secrets inside other texts.
///
/// An entry goes altogether, so that a launch with another secret, or with none, looks the same.
pub fn remove_from(entries: &mut Map) {
    remove_inside("", entries);
}

/// As [`remove_from`], for a run's `key`, which may be all of a script's arguments.
pub fn remove_from_key(key: &mut Value) {
    mask_inside("", key);
}

/// As [`remove_from`], for one value. `None` if all of it is a secret.
pub fn without_secrets(name: &str, mut value: Value) -> Option<Value> {
    (!holds_secret(name, &value)).then(|| {
        mask_inside(name, &mut value);
        value
    })
}

/// Whether the whole of `text` is a secret. `name` may be a path, such as `wandb.key`.
fn is_secret(name: &str, text: &str) -> bool {
    let is_among = |list: &str, word: &str| list.split_whitespace().any(|each| each == word);
    let ends_in_secret_word =
        |part| words(part).last().is_some_and(|it| is_among(SECRET_WORDS, it));
    let by_name = match words(name).iter().map(String::as_str).collect::<Vec<_>>()[..] {
        _ if name.split('.').any(ends_in_secret_word) => true,
        [.., before, "key" | "keys" | "token"] if is_among(SERVICE_WORDS, before) => true,
        [.., "access", "key", "id"] | ["token"] => true,
        // A tokenizer's tokens are short, or are in brackets.
        [.., "token"] => text.len() >= 16 && !text.contains(['<', '[', ' ']),
        [.., "key"] => has_random_part(text),
        _ => false,
    };
    by_name || (is_service_key(text) && text.chars().all(is_word_character))
}

/// `text`, with each secret in it masked: a URL's password, a service's key, and the value in
/// `token=...`, `"token": "..."` or `--token ...`.
fn masked(text: &str) -> String {
    let (mut result, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(start) = rest.find(is_word_character) {
        let length = rest[start..].find(|each| !is_word_character(each));
        let word = start..length.map_or(rest.len(), |length| start + length);
        let secret = secret_near(rest, word.clone());
        let kept = secret.as_ref().map_or(word.end, |secret| secret.start);
        result += &rest[..kept];
        result += if secret.is_some() { MASK } else { "" };
        rest = &rest[secret.map_or(word.end, |secret| secret.end)..];
    }
    result + rest
}

fn remove_inside(path: &str, entries: &mut Map) {
    entries.retain(|name, value| {
        let path = format!("{path}.{name}");
        let is_kept = !holds_secret(&path, value);
        mask_inside(&path, value);
        is_kept
    });
}

/// A number is never a secret.
fn holds_secret(name: &str, value: &Value) -> bool {
    match value {
        Value::Text(text) => is_secret(name, text),
        Value::Null | Value::Bytes(_) => is_secret(name, ""),
        _ => false,
    }
}

fn mask_inside(path: &str, value: &mut Value) {
    match value {
        Value::Text(text) => *text = masked(text),
        Value::Map(entries) => remove_inside(path, entries),
        Value::List(items) => {
            // In a command line, an item's name is the flag before it.
            let mut name = path.to_owned();
            for item in items {
                let flag = item.as_str().filter(|text| is_flag(text)).map(String::from);
                match item {
                    Value::Text(text) if flag.is_none() && is_secret(&name, text) => {
                        *text = MASK.into();
                    }
                    item => mask_inside(path, item),
                }
                name = flag.unwrap_or_else(|| path.to_owned());
            }
        }
        _ => {}
    }
}

/// The secret that one word of `text` is, or introduces.
fn secret_near(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let (name, after) = (&text[word.clone()], &text[word.end..]);
    if is_service_key(name) {
        return Some(word);
    }
    if let Some(address) = after.strip_prefix("://") {
        let authority = address.split(['/', ' ']).next()?;
        let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
        let start = text.len() - address.len() + user.len() + 1;
        return Some(start..start + password.len());
    }
    let rest = if is_flag(name) {
        after.trim_start_matches([' ', ',', '=', '\'', '"'])
    } else {
        let quoted = || Some(after.strip_prefix(QUOTES)?.strip_prefix(':')?.trim_start());
        let rest = after.strip_prefix('=').or_else(quoted)?;
        rest.strip_prefix(QUOTES).unwrap_or(rest)
    };
    let start = text.len() - rest.len();
    let quote = text[..start].chars().next_back().filter(|last| QUOTES.contains(last));
    let value = match quote {
        Some(quote) => rest.split(quote).next()?,
        None => rest.split([' ', '\n', ',', ';', '&', ')', '}', ']', '\'', '"']).next()?,
    };
    let is_literal = ["None", "True", "False"].contains(&value) || value.parse::<f64>().is_ok();
    let is_text = !value.is_empty() && !is_flag(value) && (quote.is_some() || !is_literal);
    (is_text && is_secret(name, value)).then_some(start..start + value.len())
}

/// The words of a name in lower case, whether it is `hf_token`, `HF-TOKEN` or `hfToken2`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, each) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        if before.is_lowercase() && each.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if each.is_alphabetic() { each.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn is_service_key(word: &str) -> bool {
    PREFIXES.iter().any(|prefix| word.starts_with(prefix)) && has_random_part(word)
}

/// A name that a person chose is made of words. A key that a machine issued has a long stretch
/// with digits in it, or with more capitals than words would have.
fn has_random_part(text: &str) -> bool {
    let is_random = |part: &str| {
        let capitals = part.bytes().filter(u8::is_ascii_uppercase).count();
        part.bytes().any(|each| each.is_ascii_digit()) || 4 * capitals >= part.len()
    };
    let parts = text.split(|each: char| !each.is_ascii_alphanumeric());
    parts.filter(|part| part.len() >= 20).any(is_random)
}

fn is_flag(word: &str) -> bool {
    word.starts_with("--") && word.chars().all(is_word_character)
}

fn is_word_character(each: char) -> bool {
    each.is_ascii_alphanumeric() || "_-.".contains(each)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{is_secret, masked, remove_from};
    use crate::Map;

    const LONG: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_secret_is_known_by_its_name_in_any_style() {
        let names = "hf_token HF_TOKEN hfToken hub-token token use_auth_token api_key apiKey APIKEY \
            api_key_2 wandb.key aws_secret_access_key aws_access_key_id db/password client_secret";
        for name in names.split_whitespace() {
            assert!(is_secret(name, "abc"), "{name}");
        }
    }

    #[test]
    fn any_other_key_or_token_is_judged_by_its_text() {
        assert!(is_secret("slack_token", LONG) && is_secret("comet_key", LONG));
        assert!(is_secret("login", &format!("hf_{LONG}")));
        for (name, text) in [
            ("eos_token", "<|end_of_a_long_text|>"),
            ("initializer_token", "toy"),
            ("label_key", "category_level_2_normalized"),
            ("tokenizer", LONG),
            ("token_type", "word"),
            ("monkey", LONG),
            ("model", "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"),
        ] {
            assert!(!is_secret(name, text), "{name}");
        }
    }

    #[test]
    fn a_secret_inside_a_text_is_masked() {
        let key = format!("sk-{LONG}");
        for (expected, secret) in [
            ("postgresql://me:***@db:5432/runs", "p@ss:word"),
            ("https://example.com/data?v=2&token=***&part=é", "abc"),
            ("Namespace(rate=0.1, hf_token='***', eos_token='</s>')", "a b"),
            ("{'db': {\"password\": \"***\"}}", "1234"),
            ("train.py --hf_token *** --use_auth_token --rate 1", "abc"),
            ("['--api-key', '***', '--rate', '1']", "abc"),
            ("Bearer ***", &key),
        ] {
            assert_eq!(masked(&expected.replace("***", secret)), expected);
            assert_eq!(masked(expected), expected);
        }
        for text in
            ["", "é=", "Say the password: now", "http://host:80/a@b", "f(token=None, pwd=3)"]
        {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn secrets_go_at_any_depth_and_numbers_stay() {
        let mut entries: Map = serde_json::from_value(json!({
            "hf_token": "abc", "api_key": null, "token": 7, "secret": [1, 2], "auth": true,
            "credentials": {"user": "me", "word": "abc"},
            "loggers": [{"wandb": {"key": "abc", "project": "p"}}],
            "argv": ["train.py", "--hf_token", "abc", "--password=abc", "data"],
        }))
        .unwrap();
        remove_from(&mut entries);
        let expected = json!({
            "token": 7, "secret": [1, 2], "auth": true, "credentials": {},
            "loggers": [{"wandb": {"project": "p"}}],
            "argv": ["train.py", "--hf_token", "***", "--password=***", "data"],
        });
        assert_eq!(json!(entries), expected);
    }
}

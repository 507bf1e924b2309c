//! The credentials that `docker login` or `oras login` has stored for a registry.
//!
//! No message repeats any of Docker's config, or of what a helper has printed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use callbox_core::cache::Wait;
use callbox_core::text::{decode, printable};
use callbox_core::{Halt, Reporter, found};
use serde::Deserialize;

/// The name under which Docker keeps the credentials for Docker Hub.
const HUB_SERVER: &str = "https://index.docker.io/v1/";
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

#[cfg_attr(test, derive(Debug, PartialEq))]
pub enum Credentials {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth refresh token, which the registry's token service exchanges.
    Identity(String),
    /// A token for the registry itself.
    Bearer(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: Option<BTreeMap<String, Stored>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    /// `user:password`, in base64.
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

pub fn find(registry: &str, reporter: &Reporter) -> Result<Option<Credentials>, Halt> {
    let Some(path) = config_path() else { return Ok(None) };
    let unreadable = |why: String| Halt::fault(format!("cannot read {}: {why}", path.display()));
    let bytes = found(std::fs::read(&path)).map_err(|error| unreadable(error.to_string()))?;
    let config = DockerConfig::parse(&bytes.unwrap_or_default()).map_err(unreadable)?;
    let helped = config.helper(registry).map(|helper| ask_helper(helper, registry, reporter));
    match helped.transpose()?.flatten() {
        Some(credentials) => Ok(Some(credentials)),
        None => config.stored(registry).map_err(unreadable),
    }
}

fn config_path() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let folder = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    Some(folder?.join("config.json"))
}

impl DockerConfig {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        match decode(bytes)?.trim() {
            "" => Ok(Self::default()),
            text => serde_json::from_str(text)
                .map_err(|error| format!("line {} is not as Docker writes it", error.line())),
        }
    }

    /// An empty name for one registry turns the general store off for it.
    fn helper(&self, registry: &str) -> Option<&str> {
        let helper = entry_for(registry, &self.cred_helpers).or(self.creds_store.as_ref());
        helper.map(String::as_str).filter(|name| !name.is_empty())
    }

    fn stored(&self, registry: &str) -> Result<Option<Credentials>, String> {
        let Some(stored) = entry_for(registry, &self.auths) else { return Ok(None) };
        let password = |user: &str, password: &str| Credentials::Password {
            user: user.into(),
            password: password.into(),
        };
        Ok(Some(if !stored.registrytoken.is_empty() {
            Credentials::Bearer(stored.registrytoken.clone())
        } else if !stored.identitytoken.is_empty() {
            Credentials::Identity(stored.identitytoken.clone())
        } else if !stored.auth.is_empty() {
            // The `base64` command wraps its lines, and `echo` ends its text with a newline.
            let pair = BASE64_STANDARD.decode(stored.auth.replace(['\r', '\n'], "")).ok();
            let pair = pair.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
            let (user, secret) =
                (pair.trim_end_matches(['\r', '\n']).split_once(':')).ok_or_else(|| {
                    format!("the `auth` of {registry} is not `user:password` in base64")
                })?;
            password(user, secret)
        } else if !stored.username.is_empty() {
            password(&stored.username, &stored.password)
        } else {
            return Ok(None);
        }))
    }
}

/// Keys may be URLs, as older clients wrote them. The host and the port must be the registry's.
fn entry_for<'a, T>(registry: &str, entries: &'a Option<BTreeMap<String, T>>) -> Option<&'a T> {
    let is_for_it = |key: &str| {
        let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
        let host = rest.split('/').next().unwrap_or_default().to_ascii_lowercase();
        server_name(&host) == server_name(registry)
    };
    let entries = entries.as_ref()?;
    entries.get(registry).or_else(|| Some(entries.iter().find(|(key, _)| is_for_it(key))?.1))
}

pub fn is_docker_hub(registry: &str) -> bool {
    ["docker.io", "index.docker.io", "registry-1.docker.io"].contains(&registry)
}

fn server_name(registry: &str) -> &str {
    if is_docker_hub(registry) { HUB_SERVER } else { registry }
}

/// Runs `docker-credential-NAME get`, which reads a registry's name and prints its credentials.
fn ask_helper(
    name: &str,
    registry: &str,
    reporter: &Reporter,
) -> Result<Option<Credentials>, Halt> {
    let program = format!("docker-credential-{name}");
    let failed = |why: String| Halt::fault(format!("`{} get` {why}", printable(&program)));
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| failed(format!("cannot be run: {error}")))?;
    if let Some(mut input) = child.stdin.take() {
        // A helper that ends without reading is judged by its answer.
        let _ = input.write_all(server_name(registry).as_bytes());
    }
    let (output, (sender, receiver)) = (child.stdout.take(), mpsc::channel());
    let read = move || {
        let mut answer = Vec::new();
        let _ = output.map(|output| output.take(1 << 20).read_to_end(&mut answer));
        sender.send(answer)
    };

    let (started, mut wait) =
        (Instant::now(), Wait::new(format!("waiting for {program}"), reporter));
    let reading = std::thread::Builder::new().spawn(read);
    let answer = reading.map_err(|error| failed(error.to_string())).and_then(|_| {
        while started.elapsed() < HELPER_TIMEOUT {
            match receiver.try_recv() {
                Ok(answer) => return Ok(answer),
                Err(_) => wait.pause()?,
            }
        }
        Err(failed(format!("gave no answer in {} s", HELPER_TIMEOUT.as_secs())))
    });
    let _ = child.kill().and_then(|()| child.wait());
    read_answer(&answer?).ok_or_else(|| failed("failed; run it by hand to see why".into()))
}

/// The outer `None` is for an answer that makes no sense.
fn read_answer(answer: &[u8]) -> Option<Option<Credentials>> {
    if answer.trim_ascii().starts_with(b"credentials not found") {
        return Some(None);
    }
    let HelperAnswer { username, secret } = serde_json::from_slice(answer).ok()?;
    Some(match username.as_str() {
        _ if secret.is_empty() => None,
        "<token>" => Some(Credentials::Identity(secret)),
        _ => Some(Credentials::Password { user: username, password: secret }),
    })
}

#[cfg(test)]
mod tests {
    use super::{Credentials, DockerConfig, read_answer};

    fn password(password: &str) -> Option<Credentials> {
        Some(Credentials::Password { user: "me".into(), password: password.into() })
    }

    #[test]
    fn credentials_are_for_one_host_and_port() {
        let config = DockerConfig::parse(
            b"\xef\xbb\xbf{\"auths\": {
                \"https://Reg.example/v2/\": {\"auth\": \"bWU6YTpiCg==\"},
                \"reg.example:5000\": {\"username\": \"me\", \"password\": \"c\"},
                \"https://index.docker.io/v1/\": {\"auth\": \"bWU6\", \"identitytoken\": \"t\"},
                \"helped.example\": {}
            }}",
        );
        let stored = |registry| config.as_ref().unwrap().stored(registry).unwrap();
        assert_eq!(stored("reg.example"), password("a:b"));
        assert_eq!(stored("reg.example:5000"), password("c"));
        assert_eq!(stored("docker.io"), Some(Credentials::Identity("t".into())));
        for other in ["reg.example:5001", "reg.example.org", "example", "helped.example"] {
            assert_eq!(stored(other), None);
        }
    }

    #[test]
    fn a_registrys_own_helper_comes_before_the_store() {
        let text = br#"{"credsStore": "desktop", "credHelpers": {"a": "ecr-login", "b": ""}}"#;
        let config = DockerConfig::parse(text).unwrap();
        assert_eq!(
            ["a", "b", "c"].map(|it| config.helper(it)),
            [Some("ecr-login"), None, Some("desktop")]
        );
    }

    #[test]
    fn a_helper_gives_a_password_a_token_or_nothing() {
        assert_eq!(read_answer(br#"{"Username": "me", "Secret": "s"}"#), Some(password("s")));
        let token = read_answer(br#"{"Username": "<token>", "Secret": "t"}"#);
        assert_eq!(token, Some(Some(Credentials::Identity("t".into()))));
        assert_eq!(read_answer(b"credentials not found in native keychain\n"), Some(None));
        assert_eq!(read_answer(b"the keychain is locked"), None);
    }

    #[test]
    fn a_broken_config_is_not_quoted() {
        let error = DockerConfig::parse(b"{\n\"auths\": {\"r\": \"hunter2\"}}").err().unwrap();
        assert_eq!(error, "line 2 is not as Docker writes it");
    }
}

//! Blocking requests that are bounded in size and time, and take care where credentials go.

use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use callbox_core::{Error, Halt, Reporter};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, LOCATION, WWW_AUTHENTICATE,
};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

/// Lists the registries, beside those on this machine, that may be reached without TLS.
const PLAIN_VARIABLE: &str = "CALLBOX_PLAIN_HTTP";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may send nothing.
const SILENCE: Duration = Duration::from_secs(30);
/// In bytes a second. A server that sends a byte now and then cannot hold a job for ever.
const SLOWEST: u64 = 50_000;
/// The pause before each new try of a request whose failure may pass.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const MOST_REDIRECTS: usize = 5;
/// How often a wait looks for Ctrl-C.
const SLICE: Duration = Duration::from_millis(100);

pub struct Request {
    pub url: Url,
    pub accept: &'static str,
    /// It is sent to the origin of `url`, and to no other that a redirect names.
    pub authorization: Option<HeaderValue>,
    /// A form to post, which follows no redirect, since it holds a secret.
    pub form: Option<String>,
    /// The most bytes that the answer may have.
    pub most: u64,
}

pub struct Response {
    pub status: StatusCode,
    /// The `WWW-Authenticate` headers, unless they are those of another origin than was asked.
    pub challenges: Vec<String>,
    /// Empty unless the request has succeeded.
    pub body: Vec<u8>,
}

/// Why a request has no answer.
struct Failure {
    problem: String,
    may_pass: bool,
}

pub struct Http {
    client: reqwest::Client,
    runtime: Option<Runtime>,
    reporter: Reporter,
}

impl Http {
    /// A connection for the requests of one registry.
    pub fn new(registry: &Url, reporter: Reporter) -> Result<Self, Halt> {
        // The embedder may have chosen one already.
        #[allow(deprecated, reason = "for lacking post-quantum ciphers")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = || {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("callbox/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(SILENCE);
            if is_loopback(registry) { builder.no_proxy() } else { builder }
        };
        // A machine that has no CA certificates can still reach a registry without TLS.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        let client = client.map_err(|error| Halt::fault(explain(error)))?;
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Halt::fault(format!("cannot connect: {error}")))?;
        Ok(Self { client, runtime: Some(runtime), reporter })
    }

    /// Sends a request, and again if its failure may pass.
    pub fn send(&self, request: &Request) -> Result<Response, Halt> {
        let sent = self.wait(async {
            let mut pauses = PAUSES.into_iter();
            loop {
                let sent = self.send_once(request).await;
                let may_pass = match &sent {
                    Ok(Response { status, .. }) => {
                        status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
                    }
                    Err(failure) => failure.may_pass,
                };
                match pauses.next().filter(|_| may_pass) {
                    Some(pause) => sleep(pause).await,
                    None => return sent,
                }
            }
        });
        sent?.map_err(|failure| Halt::fault(failure.problem))
    }

    /// Whether a server shakes hands in TLS. One whose certificate is not trusted does too, so that
    /// it is refused and not spoken to in the clear.
    pub fn speaks_tls(&self, url: &Url) -> Result<bool, Halt> {
        let sent = self.wait(async { self.client.head(url.clone()).send().await })?;
        Ok(sent.map_or_else(|error| explain(error).contains("certificate"), |_| true))
    }

    async fn send_once(&self, request: &Request) -> Result<Response, Failure> {
        let mut url = request.url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let is_own = url.origin() == request.url.origin();
            let mut builder = match &request.form {
                Some(form) => (self.client.post(url.clone()).body(form.clone()))
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded"),
                None => self.client.get(url.clone()),
            };
            if let Some(authorization) = request.authorization.as_ref().filter(|_| is_own) {
                builder = builder.header(AUTHORIZATION, authorization);
            }
            let allowed = SILENCE + Duration::from_secs(request.most / SLOWEST);
            let sent = builder.header(ACCEPT, request.accept).timeout(allowed).send().await;
            let response = sent.map_err(|error| Failure::of("cannot reach", &url, error))?;

            let (status, headers) = (response.status(), response.headers());
            let location = headers.get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            match location.filter(|_| status.is_redirection() && request.form.is_none()) {
                Some(next) if may_lead(&url, &next) => url = next,
                Some(next) => return Err(Failure::lasting(not_secure(&url, &next))),
                None => {
                    let challenges = headers.get_all(WWW_AUTHENTICATE).iter().filter(|_| is_own);
                    let challenges =
                        challenges.flat_map(|it| it.to_str()).map(String::from).collect();
                    let body = read(response, &url, request.most).await?;
                    return Ok(Response { status, challenges, body });
                }
            }
        }
        Err(Failure::lasting(format!("{} redirects too often", host(&request.url))))
    }

    fn wait<T: Send>(&self, work: impl Future<Output = T> + Send) -> Result<T, Error> {
        let runtime = self.runtime.as_ref().expect("only dropping takes it");
        let mut work = pin!(work);
        loop {
            let slice = || runtime.block_on(async { timeout(SLICE, &mut work).await });
            // The caller may be inside a runtime of its own, from which no other can be entered.
            let on_a_thread = || std::thread::scope(|scope| scope.spawn(slice).join());
            match self.reporter.waiting(on_a_thread) {
                Ok(Ok(done)) => return Ok(done),
                Ok(Err(_)) if (self.reporter.interrupted)() => return Err(Error::Interrupted),
                Ok(Err(_)) => {}
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Failure {
    fn lasting(problem: String) -> Self {
        Self { problem, may_pass: false }
    }

    /// A timeout has taken long enough already, so it is not tried again.
    fn of(what: &str, url: &Url, error: reqwest::Error) -> Self {
        let is_timeout = error.is_timeout();
        let cause = explain(error);
        let hint = if cause.contains("UnknownIssuer") {
            "; set SSL_CERT_FILE to the certificate of its authority".into()
        } else if cause.contains("corrupt message") {
            format!("; if it has no TLS, list it in {PLAIN_VARIABLE}")
        } else {
            String::new()
        };
        let may_pass = !is_timeout && hint.is_empty();
        Self { problem: format!("{what} {}: {cause}{hint}", host(url)), may_pass }
    }
}

async fn read(mut response: reqwest::Response, url: &Url, most: u64) -> Result<Vec<u8>, Failure> {
    let cut = |error| Failure::of("the download was cut off by", url, error);
    let mut body = Vec::new();
    while response.status().is_success()
        && let Some(chunk) = response.chunk().await.map_err(cut)?
    {
        if (body.len() + chunk.len()) as u64 > most {
            let problem = format!("{} sent more than the {most} bytes expected", host(url));
            return Err(Failure::lasting(problem));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The innermost cause. It never has the URL, whose query may be a signed grant.
fn explain(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error).to_string()
}

/// The host and any port.
pub fn host(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}", url.host_str().unwrap_or_default())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Whether a server may be spoken to without TLS.
pub fn may_be_plain(url: &Url) -> bool {
    let listed = std::env::var(PLAIN_VARIABLE).unwrap_or_default();
    is_loopback(url) || listed.split(',').any(|each| each.trim().eq_ignore_ascii_case(&host(url)))
}

/// Whether a server may send us on to another, for a token or a download. One that has TLS never
/// leads to one that has none, so a registry elsewhere cannot aim a request at a local service.
pub fn may_lead(from: &Url, to: &Url) -> bool {
    to.scheme() == "https" || (from.scheme() == "http" && to.scheme() == "http" && may_be_plain(to))
}

pub fn not_secure(from: &Url, to: &Url) -> String {
    format!("{} leads to {}, which has no TLS", host(from), host(to))
}

#[cfg(test)]
mod tests {
    use super::may_lead;

    #[test]
    fn tls_is_never_given_up() {
        let leads = |from: &str, to: &str| may_lead(&from.parse().unwrap(), &to.parse().unwrap());
        assert!(leads("https://reg.example", "https://cdn.example"));
        assert!(leads("http://localhost:1", "http://[::1]:2"));
        assert!(!leads("https://reg.example", "http://127.0.0.1"));
        assert!(!leads("http://127.0.0.1", "http://reg.example"));
        assert!(!leads("http://127.0.0.1", "file:///etc/passwd"));
    }
}

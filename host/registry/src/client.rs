//! The reading half of the OCI distribution protocol, for one repository.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use callbox_core::registry::{Reference, is_digest};
use callbox_core::{Halt, Options};
use reqwest::header::HeaderValue;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use crate::challenge::Challenge;
use crate::credentials::{self, Credentials, is_docker_hub};
use crate::http::{Http, Request, Response, may_be_plain, may_lead, not_secure};
use crate::manifest::{Descriptor, Manifest, digest_of};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
/// The size of manifest that the protocol asks clients to take.
const MOST_MANIFEST: u64 = 4 << 20;
const MOST_TOKEN: u64 = 1 << 20;

pub struct Client<'a> {
    reference: &'a Reference,
    options: &'a Options,
    /// Made for the first request.
    session: Option<Session<'a>>,
}

struct Session<'a> {
    reference: &'a Reference,
    options: &'a Options,
    http: Http,
    /// The repository's URL, which ends in a slash.
    base: Url,
    /// Its name there.
    repository: String,
    authorization: Option<HeaderValue>,
    /// What to tell a user who is denied.
    advice: String,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Client<'a> {
    pub fn new(reference: &'a Reference, options: &'a Options) -> Self {
        Self { reference, options, session: None }
    }

    /// The manifest that a tag or a digest names, if there is one.
    pub fn manifest(&mut self, name: &str) -> Result<Option<Vec<u8>>, Halt> {
        let path = format!("manifests/{name}");
        let manifest = self.session()?.get(&path, MANIFEST_TYPES, MOST_MANIFEST)?;
        if is_digest(name) {
            manifest.map(|it| checked(it, name)).transpose()
        } else {
            Ok(manifest)
        }
    }

    pub fn existing_manifest(&mut self, name: &str) -> Result<Vec<u8>, Halt> {
        self.manifest(name)?.ok_or_else(|| self.lacks(name))
    }

    pub fn blob(&mut self, blob: &Descriptor) -> Result<Vec<u8>, Halt> {
        let found = self.session()?.get(&format!("blobs/{}", blob.digest), "*/*", blob.size)?;
        checked(found.ok_or_else(|| self.lacks(&blob.digest))?, &blob.digest)
    }

    /// The index of the artifacts that refer to a manifest, such as its signatures.
    pub fn referrers(&mut self, digest: &str) -> Result<Option<Manifest>, Halt> {
        let path = format!("referrers/{digest}");
        let answer = self.session()?.send(&path, MANIFEST_TYPES, MOST_MANIFEST)?;
        // Where a registry lacks that endpoint, those who push keep the index under a tag.
        let index = match answer.status.is_success() {
            true => Some(answer.body),
            false => self.manifest(&digest.replace(':', "-"))?,
        };
        index.as_deref().map(Manifest::parse).transpose()
    }

    fn session(&mut self) -> Result<&mut Session<'a>, Halt> {
        let session =
            self.session.take().map_or_else(|| Session::open(self.reference, self.options), Ok);
        Ok(self.session.insert(session?))
    }

    fn lacks(&self, name: &str) -> Halt {
        let Reference { registry, repository, .. } = self.reference;
        Halt::fault(format!("{registry} has no `{name}` in {repository}"))
    }
}

impl<'a> Session<'a> {
    fn open(reference: &'a Reference, options: &'a Options) -> Result<Self, Halt> {
        let (host, repository) = locate(reference);
        let url = |scheme| {
            Url::parse(&format!("{scheme}://{host}/v2/{repository}/"))
                .map_err(|error| Halt::fault(format!("{host} cannot name a registry: {error}")))
        };
        let (secure, plain) = (url("https")?, url("http")?);
        let http = Http::new(&secure, options.reporter())?;
        let base = if may_be_plain(&secure) && !http.speaks_tls(&secure)? { plain } else { secure };
        let advice = format!("run `docker login {}`", reference.registry);
        Ok(Self { reference, options, http, base, repository, authorization: None, advice })
    }

    /// `None` if the registry does not have it.
    fn get(
        &mut self,
        path: &str,
        accept: &'static str,
        most: u64,
    ) -> Result<Option<Vec<u8>>, Halt> {
        let Response { status, body, .. } = self.send(path, accept, most)?;
        match status {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Ok(Some(body)),
            status => Err(self.refusal(status)),
        }
    }

    /// Credentials are looked up and sent only once the registry has asked for them.
    fn send(&mut self, path: &str, accept: &'static str, most: u64) -> Result<Response, Halt> {
        let url = self.base.join(path).map_err(|error| Halt::fault(error.to_string()))?;
        let authorization = self.authorization.clone();
        let request = Request { url, accept, authorization, form: None, most };
        let response = self.http.send(&request)?;
        let challenge = response.challenges.iter().find_map(|header| Challenge::parse(header));
        let Some(challenge) = challenge.filter(|_| response.status == StatusCode::UNAUTHORIZED)
        else {
            return Ok(response);
        };
        self.authorization = self.answer(challenge)?;
        self.http.send(&Request { authorization: self.authorization.clone(), ..request })
    }

    fn answer(&mut self, challenge: Challenge) -> Result<Option<HeaderValue>, Halt> {
        let credentials =
            match credentials::find(&self.reference.registry, &self.options.reporter()) {
                // A public plugin needs none, so a broken helper matters only if access is denied.
                Err(Halt::Plugin(problem)) => {
                    self.advice = problem.to_string();
                    None
                }
                found => found?,
            };
        if credentials.is_some() {
            self.advice = "the credentials that Docker has for it do not allow that".into();
        }
        match (challenge, credentials) {
            (_, Some(Credentials::Bearer(token))) => header("Bearer", &token).map(Some),
            (Challenge::Basic, credentials) => basic(credentials.as_ref()),
            (Challenge::Bearer { realm, service }, credentials) => {
                header("Bearer", &self.token(&realm, service, credentials)?).map(Some)
            }
        }
    }

    /// Gets a token from the service that the registry names. It allows pulling this repository only.
    fn token(
        &self,
        realm: &str,
        service: Option<String>,
        credentials: Option<Credentials>,
    ) -> Result<String, Halt> {
        let registry = &self.reference.registry;
        let senseless = || Halt::fault(format!("the token service of {registry} makes no sense"));
        let mut url = Url::parse(realm).map_err(|_| senseless())?;
        if !may_lead(&self.base, &url) {
            return Err(Halt::fault(not_secure(&self.base, &url)));
        }
        let scope = format!("repository:{}:pull", self.repository);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let form = if let Some(Credentials::Identity(token)) = &credentials {
            fields.extend([("grant_type", "refresh_token"), ("client_id", "callbox")]);
            fields.push(("refresh_token", token));
            Some(encode_form(&fields))
        } else {
            url.query_pairs_mut().extend_pairs(fields);
            None
        };
        let (accept, authorization) = ("application/json", basic(credentials.as_ref())?);
        let response =
            self.http.send(&Request { url, accept, authorization, form, most: MOST_TOKEN })?;
        if !response.status.is_success() {
            return Err(self.refusal(response.status));
        }
        let given = serde_json::from_slice(&response.body).ok();
        given.and_then(|it: Token| it.token.or(it.access_token)).ok_or_else(senseless)
    }

    /// The answer's body is left out, since a server may repeat in it what it was sent.
    fn refusal(&self, status: StatusCode) -> Halt {
        let Reference { registry, repository, .. } = self.reference;
        Halt::fault(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                format!("{registry} denies access to {repository} ({status}); {}", self.advice)
            }
            _ => format!("{registry} answered {status}"),
        })
    }
}

/// The host to ask, and the repository's name there. Only Docker Hub's differ from the reference's.
fn locate(Reference { registry, repository, .. }: &Reference) -> (&str, String) {
    if !is_docker_hub(registry) {
        return (registry, repository.clone());
    }
    let namespace = if repository.contains('/') { "" } else { "library/" };
    ("registry-1.docker.io", format!("{namespace}{repository}"))
}

fn checked(bytes: Vec<u8>, digest: &str) -> Result<Vec<u8>, Halt> {
    if digest_of(&bytes) != digest {
        return Err(Halt::fault(format!(
            "what the registry sent does not have the digest {digest}"
        )));
    }
    Ok(bytes)
}

fn basic(credentials: Option<&Credentials>) -> Result<Option<HeaderValue>, Halt> {
    let Some(Credentials::Password { user, password }) = credentials else { return Ok(None) };
    header("Basic", &BASE64_STANDARD.encode(format!("{user}:{password}"))).map(Some)
}

fn header(scheme: &str, secret: &str) -> Result<HeaderValue, Halt> {
    let mut value = HeaderValue::from_str(&format!("{scheme} {}", secret.trim()))
        .map_err(|_| Halt::fault("the token for the registry has a control character in it"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// A form is encoded as a URL's query is.
fn encode_form(fields: &[(&str, &str)]) -> String {
    let url = Url::parse_with_params("form:", fields).expect("a scheme alone is a URL");
    url.query().unwrap_or_default().into()
}

//! One folder of an object store, behind blocking calls that several threads may make at once.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use callbox_core::config::{Scheme, Url};
use callbox_core::text::printable;
use callbox_core::{Error, IoContext, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ClientConfigKey::Timeout;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{
    Error as Refusal, ListResult, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use tokio::runtime::{Builder, Handle, Runtime};

use super::parallel;

/// The most of a file that is in one request.
pub const CHUNK_BYTES: u64 = 8 << 20;
/// S3 takes no more parts for one object.
const MAX_PARTS: u64 = 10_000;
/// The client limits a whole request, and eight chunks that share 10 Mbit/s take 54 seconds.
const REQUEST_TIMEOUT: &str = "120s";
/// GCS refuses to write one object more often.
const GCS_INTERVAL: Duration = Duration::from_secs(1);
/// What to add to an error that holds some words, where the client's own would leave a user stuck.
const HINTS: [(&str, &str); 4] = [
    (
        "external_account",
        "such credentials are not supported; use a service account's key, or the machine's identity",
    ),
    (
        "ExpiredToken",
        "keys in the environment are never refreshed; use the machine's identity or a web identity token",
    ),
    (
        "builder error",
        "the usual cause is a machine without CA certificates; install them, or set SSL_CERT_FILE",
    ),
    ("cannot delete from", "callbox needs permission to delete, to rotate checkpoints and exports"),
];

/// The requests that the commit protocol is made of.
pub trait Objects: Send + Sync {
    fn url(&self) -> &Url;
    /// The names of the objects right inside a folder, in no order.
    fn list(&self, folder: &str) -> Result<Vec<String>>;
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>>;
    fn put(&self, name: &str, bytes: Vec<u8>) -> Result;
    /// Puts an object where there is none. False if the store says that there is one.
    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool>;
    /// Deletes those of the objects that exist.
    fn delete(&self, names: &[String]) -> Result;
}

pub struct Store {
    url: Url,
    client: Arc<dyn ObjectStore>,
    multipart: Arc<dyn MultipartStore>,
    runtime: Option<Runtime>,
    /// Counts the writes that have landed, for whoever is waiting.
    sent: Arc<AtomicU64>,
    /// When each object was last written, if that was within [`GCS_INTERVAL`].
    recent: Mutex<HashMap<String, Instant>>,
}

impl Store {
    /// Credentials come from the environment, or else from the cloud's own machine identity.
    pub fn connect(url: &Url, sent: Arc<AtomicU64>) -> Result<Self> {
        // The embedder may have chosen one already.
        #[allow(
            deprecated,
            reason = "for lacking post-quantum ciphers; the others need a long C build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The caller tries again, and knows whether that is still worth it.
        let retry_timeout = Duration::from_secs(20);
        let retry = RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() };
        let unusable = |refusal| failure("use", url, &refusal);
        match url.scheme {
            Scheme::S3 => {
                let builder = AmazonS3Builder::from_env()
                    .with_bucket_name(&url.bucket)
                    .with_config(AmazonS3ConfigKey::Client(Timeout), REQUEST_TIMEOUT);
                Self::new(url, builder.with_retry(retry).build().map_err(unusable)?, sent)
            }
            Scheme::Gs => {
                let builder = GoogleCloudStorageBuilder::from_env()
                    .with_bucket_name(&url.bucket)
                    .with_config(GoogleConfigKey::Client(Timeout), REQUEST_TIMEOUT);
                Self::new(url, builder.with_retry(retry).build().map_err(unusable)?, sent)
            }
        }
    }

    pub fn new(
        url: &Url,
        client: impl ObjectStore + MultipartStore,
        sent: Arc<AtomicU64>,
    ) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = Some(runtime.to("connect to", url.to_string().as_ref())?);
        let client = Arc::new(client);
        Ok(Self {
            url: url.clone(),
            client: client.clone(),
            multipart: client,
            runtime,
            sent,
            recent: Mutex::default(),
        })
    }

    /// The paths of the objects at any depth, in no order. `None` if there are more than `most`.
    pub fn list_all(&self, most: usize) -> Result<Option<Vec<String>>> {
        let top = self.key("")?;
        let path = |key: Key| {
            Some(key.as_ref().strip_prefix(top.as_ref())?.trim_start_matches('/').to_owned())
        };
        let listed = self.client.list(Some(&top)).take(most + 1).map_ok(|object| object.location);
        let keys: Vec<_> = self.request("reach", listed.try_collect())?;
        Ok((keys.len() <= most).then(|| keys.into_iter().filter_map(path).collect()))
    }

    /// The size of each object right inside a folder, by its name.
    pub fn sizes(&self, folder: &str) -> Result<HashMap<String, u64>> {
        let objects = self.listing(folder)?.objects.into_iter();
        Ok(objects.filter_map(|each| Some((each.location.filename()?.into(), each.size))).collect())
    }

    /// The names of the folders right inside a folder.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let prefixes = self.listing(folder)?.common_prefixes;
        Ok(prefixes.iter().filter_map(|prefix| prefix.filename().map(String::from)).collect())
    }

    fn listing(&self, folder: &str) -> Result<ListResult> {
        self.request("reach", self.client.list_with_delimiter(Some(&self.key(folder)?)))
    }

    /// Has the store copy an object by itself. S3 refuses that above 5 GB.
    pub fn copy(&self, from: &str, to: &str) -> Result {
        self.request("write to", self.client.copy(&self.key(from)?, &self.key(to)?))
    }

    /// Copies an object of any size by way of this machine's memory, as [`Self::upload`] sends a
    /// file. If the object has been deleted, there is nothing to do.
    pub fn copy_in_parts(
        &self,
        from: &str,
        to: &str,
        on_start: impl FnOnce(&str) -> Result,
    ) -> Result {
        let from = self.key(from)?;
        let len = match self.wait(self.client.head(&from)) {
            Err(Refusal::NotFound { .. }) => return Ok(()),
            found => found.map_err(|refusal| failure("read", &self.url, &refusal))?.size,
        };
        let read = |range| Ok(self.request("read", self.client.get_range(&from, range))?.into());
        self.send(to, len, read, on_start)
    }

    /// Sends the first `len` bytes of a file to an object, which appears only when it is whole.
    ///
    /// A large one goes in parts, which the store bills for until they are completed or aborted.
    /// `on_start` is given the id for [`Self::abort`] before the first is sent.
    pub fn upload(
        &self,
        name: &str,
        file: &File,
        len: u64,
        on_start: impl FnOnce(&str) -> Result,
    ) -> Result {
        let read = |Range { start, end }: Range<u64>| {
            let mut part = vec![0; (end - start) as usize];
            file.read_exact_at(&mut part, start).to("upload", name.as_ref()).map(|()| part)
        };
        self.send(name, len, read, on_start)
    }

    fn send(
        &self,
        name: &str,
        len: u64,
        read: impl Fn(Range<u64>) -> Result<Vec<u8>> + Sync,
        on_start: impl FnOnce(&str) -> Result,
    ) -> Result {
        let part_bytes = CHUNK_BYTES.max(len.div_ceil(MAX_PARTS));
        let read = |start: u64| read(start..len.min(start + part_bytes));
        if len <= part_bytes {
            return self.put(name, read(0)?);
        }
        let key = self.key(name)?;
        let id = self.request("write to", self.multipart.create_multipart(&key))?;
        let send = |(index, start)| {
            let part = self.request(
                "write to",
                self.multipart.put_part(&key, &id, index, read(start)?.into()),
            )?;
            self.sent.fetch_add(1, Ordering::Relaxed);
            Ok(part)
        };
        let parts = on_start(&id)
            .and_then(|()| parallel::map((0..len).step_by(part_bytes as usize).enumerate(), send));
        let complete = |parts| {
            self.paced(name, || {
                self.request("write to", self.multipart.complete_multipart(&key, &id, parts))
            })
        };
        parts.and_then(complete).map(drop).inspect_err(|_| self.abort(name, &id))
    }

    /// Drops the parts of an upload. It may have been completed or dropped already, so this is quiet.
    pub fn abort(&self, name: &str, id: &str) {
        if let Ok(key) = self.key(name) {
            let _ = self.wait(self.multipart.abort_multipart(&key, &id.to_owned()));
        }
    }

    fn key(&self, name: &str) -> Result<Key> {
        let path = format!("{}/{name}", self.url.path.join("/"));
        Key::parse(&path).map_err(io::Error::other).to("upload", path.as_ref())
    }

    /// Makes a write to an object, once the store's rate for that object allows it.
    fn paced<T>(&self, name: &str, write: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.url.scheme != Scheme::Gs {
            return write();
        }
        let recent = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let last = recent().get(name).copied();
        if let Some(last) = last {
            std::thread::sleep(GCS_INTERVAL.saturating_sub(last.elapsed()));
        }
        let result = write();
        let mut recent = recent();
        recent.retain(|_, time| time.elapsed() < GCS_INTERVAL);
        recent.insert(name.into(), Instant::now());
        result
    }

    fn request<T: Send>(
        &self,
        action: &str,
        work: impl Future<Output = Result<T, Refusal>> + Send,
    ) -> Result<T> {
        self.wait(work).map_err(|refusal| failure(action, &self.url, &refusal))
    }

    fn wait<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        let run = || self.runtime.as_ref().expect("only dropping takes it").block_on(work);
        if Handle::try_current().is_err() {
            return run();
        }
        // One runtime cannot be entered from inside another.
        std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Objects for Store {
    fn url(&self) -> &Url {
        &self.url
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.sizes(folder)?.into_keys().collect())
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let key = self.key(name)?;
        self.request("read", async {
            match self.client.get(&key).await {
                Err(Refusal::NotFound { .. }) => Ok(None),
                found => Ok(Some(found?.bytes().await?.into())),
            }
        })
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result {
        let key = self.key(name)?;
        self.paced(name, || self.request("write to", self.client.put(&key, bytes.into())))?;
        self.sent.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let key = self.key(name)?;
        self.request("write to", async {
            match self.client.put_opts(&key, bytes.into(), PutMode::Create.into()).await {
                Err(Refusal::AlreadyExists { .. }) => Ok(false),
                put => put.map(|_| true),
            }
        })
    }

    fn delete(&self, names: &[String]) -> Result {
        let keys = names.iter().map(|name| self.key(name)).collect::<Result<Vec<_>>>()?;
        let deleted = self.client.delete_stream(stream::iter(keys).map(Ok).boxed());
        let is_missing =
            |result: &Result<Key, Refusal>| matches!(result, Err(Refusal::NotFound { .. }));
        let failures = deleted.filter(|result| std::future::ready(!is_missing(result)));
        self.request("delete from", failures.try_for_each(|_| async { Ok(()) }))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn failure(action: &str, url: &Url, refusal: &Refusal) -> Error {
    let mut text = refusal.to_string();
    let causes = std::iter::successors(std::error::Error::source(refusal), |cause| cause.source());
    for cause in causes.map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    let text = printable(&format!("cannot {action} {url}: {text}"));
    let hint =
        HINTS.iter().find(|(words, _)| text.contains(words)).map(|(_, hint)| format!("; {hint}"));
    Error::Store(format!("{}{}", &text[..text.floor_char_boundary(600)], hint.unwrap_or_default()))
}

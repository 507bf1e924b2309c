//! One folder of an object store, behind blocking calls.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{Error as Refusal, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::config::{Scheme, Url};
use crate::error::IoContext;
use crate::{Error, Result, printable};

/// The most of a file that is in memory, or in one request.
pub const CHUNK_BYTES: u64 = 8 << 20;
/// S3 takes no more parts for one object.
const MAX_PARTS: u64 = 10_000;

pub struct Store {
    pub url: Url,
    client: Box<dyn ObjectStore>,
    runtime: Option<Runtime>,
    /// Counts the chunks sent, for whoever is waiting.
    sent: Arc<AtomicU64>,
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
        let client: Result<Box<dyn ObjectStore>, Refusal> = match url.scheme {
            Scheme::S3 => {
                let builder = AmazonS3Builder::from_env().with_bucket_name(&url.bucket);
                builder.with_retry(retry).build().map(|client| Box::new(client) as _)
            }
            Scheme::Gs => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(&url.bucket);
                builder.with_retry(retry).build().map(|client| Box::new(client) as _)
            }
        };
        let client = client.map_err(|refusal| failure("use", url, &refusal))?;
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.to("connect to", url.to_string().as_ref())?;
        Ok(Self { url: url.clone(), client, runtime: Some(runtime), sent })
    }

    /// The names of the objects right inside a folder, in no order.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.wait(self.client.list_with_delimiter(Some(&self.key(folder)?)));
        let objects = listed.map_err(|refusal| failure("reach", &self.url, &refusal))?.objects;
        Ok(objects
            .iter()
            .filter_map(|object| object.location.filename().map(String::from))
            .collect())
    }

    /// For what is small enough to hold in memory.
    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let key = self.key(name)?;
        let append = |mut all: Vec<u8>, piece| async move {
            all.extend(piece);
            Ok(all)
        };
        match self.wait(async {
            self.client.get(&key).await?.into_stream().try_fold(Vec::new(), append).await
        }) {
            Err(Refusal::NotFound { .. }) => Ok(None),
            got => got.map(Some).map_err(|refusal| failure("read", &self.url, &refusal)),
        }
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Result {
        self.write(self.client.put(&self.key(name)?, bytes.into())).map(drop)
    }

    /// Puts an object where there is none. False if somebody else's is there.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let key = self.key(name)?;
        match self.wait(self.client.put_opts(&key, bytes.clone().into(), PutMode::Create.into())) {
            // A try that timed out may still have landed.
            Err(Refusal::AlreadyExists { .. }) => Ok(self.get(name)? == Some(bytes)),
            put => put.map(|_| true).map_err(|refusal| failure("write to", &self.url, &refusal)),
        }
    }

    /// Streams `len` bytes into an object, which appears only when it is whole.
    pub fn upload(&self, name: &str, mut source: impl Read, len: u64) -> Result {
        let part_bytes = CHUNK_BYTES.max(len.div_ceil(MAX_PARTS));
        let mut read = |done: u64| {
            let mut part = vec![0; part_bytes.min(len - done) as usize];
            source.read_exact(&mut part).to("upload", name.as_ref()).map(|()| part)
        };
        if len <= part_bytes {
            self.put(name, read(0)?)?;
            self.sent.fetch_add(1, Ordering::Relaxed);
            return Ok(());
        }
        let mut upload = self.write(self.client.put_multipart(&self.key(name)?))?;
        let sent = (0..len).step_by(part_bytes as usize).try_for_each(|done| {
            self.write(upload.put_part(read(done)?.into()))?;
            self.sent.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        sent.and_then(|()| self.write(upload.complete()).map(drop))
            .inspect_err(|_| drop(self.wait(upload.abort())))
    }

    pub fn delete(&self, name: &str) -> Result {
        match self.wait(self.client.delete(&self.key(name)?)) {
            Err(Refusal::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(|refusal| failure("delete from", &self.url, &refusal)),
        }
    }

    fn key(&self, name: &str) -> Result<Key> {
        let path = format!("{}/{name}", self.url.path.join("/"));
        Key::parse(&path).map_err(io::Error::other).to("upload", path.as_ref())
    }

    fn write<T: Send>(&self, work: impl Future<Output = Result<T, Refusal>> + Send) -> Result<T> {
        self.wait(work).map_err(|refusal| failure("write to", &self.url, &refusal))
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

impl Drop for Store {
    fn drop(&mut self) {
        self.runtime.take().map(Runtime::shutdown_background).unwrap_or_default();
    }
}

fn failure(action: &str, url: &Url, refusal: &Refusal) -> Error {
    let refusal = printable(&refusal.to_string());
    Error::Store(format!("cannot {action} {url}: {}", &refusal[..refusal.floor_char_boundary(500)]))
}

//! Spreads records over files.

use std::num::NonZeroU64;

use callbox_plugin::{Choice, Compression, Result, Run, Settings, State};

use crate::example::Examples;

/// The bytes that the host puts around each record.
const FRAME: u64 = 16;

#[derive(Settings)]
pub struct Layout {
    /// "auto" goes by the file's name: gzip for `.gz`, zlib for `.zlib` or `.zz`.
    #[default(Codec::Auto)]
    compression: Codec,
    /// The most records in a shard. Shards are named like `records-00000.tfrecord`.
    shard_rows: Option<NonZeroU64>,
    /// The most bytes in a shard, before compression. A larger record gets a shard to itself.
    shard_bytes: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Choice)]
enum Codec {
    Auto,
    None,
    Gzip,
    Zlib,
}

impl Layout {
    fn compression(&self, file: &str) -> Compression {
        match (self.compression, file.rsplit('.').next()) {
            (Codec::Gzip, _) | (Codec::Auto, Some("gz")) => Compression::Gzip,
            (Codec::Zlib, _) | (Codec::Auto, Some("zlib" | "zz")) => Compression::Zlib,
            _ => Compression::None,
        }
    }

    fn is_sharded(&self) -> bool {
        self.shard_rows.is_some() || self.shard_bytes.is_some()
    }

    fn overflows(&self, rows: u64, bytes: u64) -> bool {
        let over =
            |limit: Option<NonZeroU64>, count| limit.is_some_and(|limit| count > limit.get());
        over(self.shard_rows, rows) || over(self.shard_bytes, bytes)
    }

    fn name(&self, file: &str, shard: u64) -> String {
        if !self.is_sharded() {
            return file.into();
        }
        let name_at = file.rfind('/').map_or(0, |slash| slash + 1);
        let name = &file[name_at..];
        let extension_at = name.find(".tfrec").or(name.rfind('.')).unwrap_or(name.len());
        let (stem, extension) = file.split_at(name_at + extension_at);
        format!("{stem}-{shard:05}{extension}")
    }
}

#[derive(Default, State)]
pub struct Shards {
    /// The number of shards finished.
    finished: u64,
    /// The unfinished one. Its name is kept, since the settings may change before a resume.
    open: Option<String>,
    rows: u64,
    bytes: u64,
}

impl Shards {
    pub fn write(
        &mut self,
        run: &Run,
        layout: &Layout,
        file: &str,
        mut examples: Examples<'_>,
    ) -> Result {
        loop {
            let mut count = 0;
            for &length in examples.lengths {
                let bytes = self.bytes + u64::from(length) + FRAME;
                if self.rows > 0 && layout.overflows(self.rows + 1, bytes) {
                    break;
                }
                (self.rows, self.bytes) = (self.rows + 1, bytes);
                count += 1;
            }
            let name = self.open.get_or_insert_with(|| layout.name(file, self.finished));
            let (payloads, lengths, splices) = examples.take(count);
            run.records.write_spliced(
                name,
                layout.compression(name),
                payloads,
                lengths,
                &splices,
            )?;
            if examples.lengths.is_empty() {
                return Ok(());
            }
            self.close(run, layout)?;
        }
    }

    pub fn finish(&mut self, run: &Run, layout: &Layout, file: &str) -> Result {
        self.close(run, layout)?;
        // Shards left by an earlier, longer write would be read as part of this one.
        if layout.is_sharded() && self.finished > 0 {
            for name in (self.finished..).map(|shard| layout.name(file, shard)) {
                if !run.files.exists(&name)? {
                    break;
                }
                run.files.remove(&name)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, run: &Run, layout: &Layout) -> Result {
        if let Some(name) = self.open.take() {
            run.records.finish(&name, layout.compression(&name))?;
            *self = Self { finished: self.finished + 1, ..Self::default() };
        }
        Ok(())
    }
}

//! Reads a TFRecord file, checking everything.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use callbox_core::{Error, IoContext, Result};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::frame::{FOOTER_BYTES, HEADER_BYTES, checksum, parse_header};

/// Protobuf's own limit.
const MAX_RECORD_BYTES: u64 = 2 << 30;

/// The records of a plain, gzip or zlib file.
///
/// Unlike TensorFlow's reader, it never takes a cut for the end of the file.
pub struct Reader {
    path: PathBuf,
    input: Box<dyn Read + Send>,
    compression: Option<&'static str>,
    /// Of the next record, after decompression.
    offset: u64,
    index: u64,
    buffer: Vec<u8>,
}

impl Reader {
    /// Opens a file. Its contents, not its name, tell how it is compressed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(File::open(path).to("open", path)?, path)
    }

    /// Reads from anywhere. `path` is for messages.
    pub fn new(input: impl Read + Send + 'static, path: &Path) -> Result<Self> {
        let mut input = BufReader::with_capacity(256 << 10, input);
        let start = input.fill_buf().to("read", path)?;
        let (compression, input): (_, Box<dyn Read + Send>) = match *start {
            // A plain file can start with either magic number, so its checksum decides.
            _ if parse_header(start).is_some() => (None, Box::new(input)),
            [0x1f, 0x8b, ..] => (Some("gzip"), Box::new(MultiGzDecoder::new(input))),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => {
                (Some("zlib"), Box::new(WholeZlib(ZlibDecoder::new(input))))
            }
            _ => (None, Box::new(input)),
        };
        Ok(Self { path: path.into(), input, compression, offset: 0, index: 0, buffer: Vec::new() })
    }

    /// `"gzip"` or `"zlib"`, if the file is compressed.
    pub fn compression(&self) -> Option<&'static str> {
        self.compression
    }

    /// The next record's payload. An error gives the offset of the damage.
    pub fn next_record(&mut self) -> Result<Option<&[u8]>> {
        match self.fill(HEADER_BYTES as u64)? {
            0 => return Ok(None),
            HEADER_BYTES => {}
            got => return Err(self.cut("header", got)),
        }
        let Some(len) = parse_header(&self.buffer) else {
            let hint = if self.index == 0 { "; is this a TFRecord file?" } else { "" };
            return Err(self.damage(&format!("has a bad checksum on its length{hint}")));
        };
        if len > MAX_RECORD_BYTES {
            return Err(self.damage(&format!("claims {len} bytes, and the most is 2 GiB")));
        }
        let got = self.fill(len + FOOTER_BYTES as u64)?;
        let len = len as usize;
        if got < len + FOOTER_BYTES {
            return Err(
                self.cut(if got < len { "payload" } else { "checksum" }, HEADER_BYTES + got)
            );
        }
        if self.buffer[len..] != checksum(&self.buffer[..len]) {
            return Err(self.damage("has a bad checksum on its payload"));
        }
        self.offset += (HEADER_BYTES + got) as u64;
        self.index += 1;
        Ok(Some(&self.buffer[..len]))
    }

    /// The buffer grows only as bytes arrive, whatever length was claimed.
    fn fill(&mut self, len: u64) -> Result<usize> {
        self.buffer.clear();
        let result: io::Result<_> = self.input.by_ref().take(len).read_to_end(&mut self.buffer);
        match (result, self.compression) {
            (Err(error), Some(name)) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(self.damage(&format!("is where the {name} stream is cut")))
            }
            (Err(error), Some(name)) if error.raw_os_error().is_none() => {
                Err(self.damage(&format!("is where the {name} stream is damaged: {error}")))
            }
            (result, _) => result.to("read", &self.path),
        }
    }

    fn cut(&self, part: &str, got: usize) -> Error {
        self.damage(&format!("is cut inside its {part}, at offset {}", self.offset + got as u64))
    }

    fn damage(&self, problem: &str) -> Error {
        let (path, index, offset) = (self.path.display(), self.index, self.offset);
        let measure = if self.compression.is_some() { " of the decompressed data" } else { "" };
        Error::Data(format!("{path}: record {index}, at offset {offset}{measure}, {problem}"))
    }
}

/// A zlib stream that must fill its file. The decoder by itself ignores whatever follows the stream,
/// which may be the records of a second file that was joined to the first.
struct WholeZlib<R>(ZlibDecoder<R>);

impl<R: BufRead> Read for WholeZlib<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        if len == 0 && !buffer.is_empty() && !self.0.get_mut().fill_buf()?.is_empty() {
            let end = self.0.total_in();
            return Err(io::Error::other(format!("more bytes follow its end at byte {end}")));
        }
        Ok(len)
    }
}

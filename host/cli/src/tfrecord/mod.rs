//! `callbox tfrecord`

pub mod example;
mod input;
mod write;

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use callbox::tfrecord::Reader;
use callbox::{Options, printable};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Convert a Parquet or Arrow IPC file to tf.train.Example records
    Write(write::Args),
    /// Print records as JSON Lines
    Show {
        /// A plain, gzip or zlib TFRecord file
        file: PathBuf,
        /// How many records to print; 0 prints all
        #[arg(short = 'n', long, default_value_t = 10)]
        limit: u64,
    },
    /// Check every checksum, and report the offset of any damage
    Verify {
        /// Plain, gzip or zlib TFRecord files
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

pub(crate) fn run(command: Command, options: &Options, out: &mut dyn Write) -> Result<()> {
    match command {
        Command::Write(args) => write::run(args, options, out),
        Command::Show { file, limit } => show(&file, limit, out),
        Command::Verify { files } => verify(&files, out),
    }
}

fn show(file: &Path, limit: u64, out: &mut dyn Write) -> Result<()> {
    let (mut reader, mut out) = (Reader::open(file)?, BufWriter::with_capacity(64 << 10, out));
    for _ in 0..if limit == 0 { u64::MAX } else { limit } {
        let Some(record) = reader.next_record()? else { break };
        let shown =
            example::decode(record).unwrap_or_else(|| json!({ "$record": example::bytes(record) }));
        serde_json::to_writer(&mut out, &shown).map_err(std::io::Error::from)?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

fn verify(files: &[PathBuf], out: &mut dyn Write) -> Result<()> {
    let mut damaged = 0;
    for file in files {
        let line = count(file).unwrap_or_else(|error| {
            damaged += 1;
            error.to_string()
        });
        writeln!(out, "{}", printable(&line))?;
    }
    ensure!(damaged == 0, "{damaged} of {} files failed", files.len());
    Ok(())
}

fn count(file: &Path) -> callbox::Result<String> {
    let mut reader = Reader::open(file)?;
    let (mut records, mut bytes) = (0_u64, 0);
    while let Some(record) = reader.next_record()? {
        (records, bytes) = (records + 1, bytes + record.len());
    }
    let compression = reader.compression().map(|name| format!(", {name}")).unwrap_or_default();
    Ok(format!("{}: ok, {records} records, {bytes} bytes of payload{compression}", file.display()))
}

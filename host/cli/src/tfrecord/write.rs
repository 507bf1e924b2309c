//! `callbox tfrecord write`

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use bytesize::ByteSize;
use callbox::tfrecord::Writer;
use callbox::{Map, Options, Value};
use indicatif::{ProgressBar, ProgressStyle};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

/// About how much of a Parquet file is decoded at a time.
const BATCH_BYTES: i64 = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A Parquet or Arrow IPC file
    input: PathBuf,
    /// The file to write, or the name that shards are named after
    output: PathBuf,
    /// A tensorflow-metadata Schema, as text or binary
    #[arg(long)]
    schema: Option<String>,
    /// By default, what the output's name says: .gz, .zlib or .zz
    #[arg(long, value_parser = ["none", "gzip", "zlib"])]
    compression: Option<String>,
    /// The most records in a shard
    #[arg(long, value_name = "ROWS")]
    shard_rows: Option<u64>,
    /// The most bytes in a shard before compression, such as 200MB
    #[arg(long, value_name = "SIZE")]
    shard_bytes: Option<ByteSize>,
    /// Write a null as an empty list, or leave its feature out
    #[arg(long, value_parser = ["empty", "omit"], default_value = "empty")]
    nulls: String,
}

pub fn run(args: Args, options: &Options, out: &mut dyn Write) -> Result<()> {
    let (input, output) = (&args.input, &args.output);
    let is_same = input
        .canonicalize()
        .is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output));
    ensure!(!is_same, "{} is the input; give another file to write", output.display());
    let settings: [(&str, Option<Value>); 5] = [
        ("schema", args.schema.map(Value::from)),
        ("compression", args.compression.map(Value::from)),
        ("shard_rows", args.shard_rows.map(Value::from)),
        ("shard_bytes", args.shard_bytes.map(|size| size.0.into())),
        ("nulls", Some(args.nulls.into())),
    ];
    let settings: Map =
        settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    let mut writer = Writer::create(output, settings, options)?;

    let progress = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?);
    let (mut batches, counts_rows) = decode(input, || open(input, &progress))?;
    let in_input = || input.display().to_string();
    writer.write(&RecordBatch::new_empty(batches.schema())).with_context(in_input)?;
    while let Some(batch) = decode(input, || Ok(batches.next().transpose()?))? {
        writer.write(&batch).with_context(in_input)?;
        progress.inc(if counts_rows { batch.num_rows() as u64 } else { 0 });
    }
    let written = writer.finish()?;
    progress.finish_and_clear();
    match &written.files[..] {
        [_] => Ok(writeln!(out, "wrote {} records to 1 file", written.rows)?),
        shards => Ok(writeln!(out, "wrote {} records to {} shards", written.rows, shards.len())?),
    }
}

/// The batches, and whether the progress bar counts their rows and not the file's bytes.
fn open(path: &Path, progress: &ProgressBar) -> Result<(Box<dyn RecordBatchReader>, bool)> {
    let file = File::open(path)?;
    progress.set_length(file.metadata()?.len());
    let mut input = BufReader::new(progress.wrap_read(file.try_clone()?));
    let start = input.fill_buf()?;
    if start.starts_with(b"ARROW1") {
        let mut reader = FileReader::try_new(file, None)?;
        progress.set_length(reader.num_batches() as u64);
        let (schema, progress) = (reader.schema(), progress.clone().with_position(0));
        let batches = std::iter::from_fn(move || reader.next().inspect(|_| progress.inc(1)));
        return Ok((Box::new(arrow_array::RecordBatchIterator::new(batches, schema)), false));
    }
    if start.starts_with(&[0xff; 4]) {
        return Ok((Box::new(StreamReader::try_new(input, None)?), false));
    }
    ensure!(start.starts_with(b"PAR1"), "it is neither Parquet nor Arrow IPC");
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let groups = builder.metadata().row_groups();
    // A dictionary makes a group's stored size far less than its size in memory.
    let decoded = |group: &parquet::file::metadata::RowGroupMetaData| -> i64 {
        let columns = group.columns().iter();
        columns
            .map(|column| {
                column
                    .unencoded_byte_array_data_bytes()
                    .unwrap_or(0)
                    .max(column.uncompressed_size())
                    .max(column.num_values().saturating_mul(8))
            })
            .fold(0, i64::saturating_add)
    };
    let row_bytes =
        groups.iter().map(|group| decoded(group) / group.num_rows().max(1)).max().unwrap_or(0);
    progress.set_length(builder.metadata().file_metadata().num_rows() as u64);
    progress.set_position(0);
    let rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, 8192);
    Ok((Box::new(builder.with_batch_size(rows as usize).build()?), true))
}

/// Arrow's readers panic on some damaged files.
fn decode<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let result =
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("it is damaged")));
    std::panic::set_hook(hook);
    result.with_context(|| format!("cannot read {}", path.display()))
}

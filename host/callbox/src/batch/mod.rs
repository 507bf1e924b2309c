//! Cuts Arrow data into chunks of flat buffers that can cross into a plugin.

mod columns;
mod elements;
mod lists;
mod numbers;
mod values;
mod weight;

use std::collections::HashSet;

use arrow_array::{Array, RecordBatch};
use callbox_core::data::{Chunk, Tensor, Values};
use callbox_core::text::printable;
use callbox_core::{Error, Result};

pub use elements::elements_to_arrow;

/// Small enough that a chunk, its copy in the plugin and its records all stay in the CPU's cache.
const CHUNK_BYTES: usize = 256 << 10;

/// A tensor of an Arrow array's numbers or strings, which are row-major and without nulls.
pub fn tensor_from_arrow(name: String, shape: Vec<u64>, array: &dyn Array) -> Result<Tensor> {
    let values = values::of(array).filter(|_| array.logical_null_count() == 0);
    let tensor = Tensor { name, shape, values: values.unwrap_or(Values::Untyped) };
    tensor.check().map(|()| tensor)
}

/// The chunks of one batch. An empty batch has one, so that its types are still checked.
pub struct Chunks<'a> {
    batch: &'a RecordBatch,
    /// What to call the batch's first row in a message.
    first_row: u64,
    /// Cut ahead of time, for the checks in `new`.
    first: Option<Chunk>,
    /// The first row that has not been cut.
    start: usize,
    /// How many rows to try for the next chunk.
    stride: usize,
}

impl<'a> Chunks<'a> {
    /// Fails if a column's type cannot be written, or two flat columns have one name.
    pub fn new(batch: &'a RecordBatch, first_row: u64) -> Result<Self> {
        let mut chunks = Self { batch, first_row, first: None, start: 0, stride: 256 };
        let first = chunks.cut()?;
        let mut names = HashSet::new();
        if let Some(column) = first.columns.iter().find(|column| !names.insert(&column.name)) {
            let name = printable(&column.name);
            return Err(Error::Data(format!("column `{name}` appears twice; rename one")));
        }
        chunks.first = Some(first);
        Ok(chunks)
    }

    /// Every cell costs its column's name again once it is encoded.
    fn weight(&self, start: usize, rows: usize) -> usize {
        let names: usize =
            self.batch.schema_ref().fields().iter().map(|field| field.name().len()).sum();
        let cells =
            self.batch.columns().iter().map(|column| weight::of(column, start..start + rows));
        cells.fold(rows * (names + 1), usize::saturating_add)
    }

    fn cut(&mut self) -> Result<Chunk> {
        let start = self.start;
        let left = self.batch.num_rows() - start;
        // A wide table has a cost for each column in each chunk, which needs rows to spread over.
        let target = CHUNK_BYTES.max(self.batch.num_columns() << 11).min(8 << 20);
        // Long values are spliced and not copied again, so more of them fit the cache.
        let target = target.max(self.weight(start, left.min(6)).min(3 * CHUNK_BYTES));
        let mut rows = self.stride.min(left);
        let mut weight = self.weight(start, rows);
        while weight > 2 * target && rows > 1 {
            rows /= 2;
            weight = self.weight(start, rows);
        }
        self.stride = (rows * target / weight.max(1)).max(1);
        self.start += rows;

        let first_row = self.first_row + start as u64;
        let mut columns = Vec::with_capacity(self.batch.num_columns());
        for (field, array) in self.batch.schema_ref().fields().iter().zip(self.batch.columns()) {
            columns::flatten(field, array.slice(start, rows), first_row, &mut columns)?;
        }
        Ok(Chunk { rows, columns })
    }
}

impl Iterator for Chunks<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        if let Some(first) = self.first.take() {
            return Some(Ok(first));
        }
        (self.start < self.batch.num_rows()).then(|| self.cut())
    }
}

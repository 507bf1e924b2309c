//! One JSON value a line, each way.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;

const MAX_LINE: usize = 64 << 20;

pub struct Wire<'a> {
    input: &'a mut dyn BufRead,
    output: &'a mut dyn Write,
}

impl<'a> Wire<'a> {
    pub fn new(input: &'a mut dyn BufRead, output: &'a mut dyn Write) -> Self {
        Self { input, output }
    }

    pub fn send(&mut self, message: &serde_json::Value) -> io::Result<()> {
        self.output.write_all(format!("{message}\n").as_bytes())?;
        self.output.flush()
    }

    /// The next line's message or what is wrong with it, or `None` at the end of the input.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<Result<T, String>>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            if Read::take(&mut *self.input, MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0
            {
                return Ok(None);
            }
            if line.len() > MAX_LINE && !line.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                return Ok(Some(Err(format!("a line is at most {} MiB", MAX_LINE >> 20))));
            }
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        Ok(Some(
            serde_json::from_slice(line).map_err(|error| format!("cannot read the line: {error}")),
        ))
    }
}

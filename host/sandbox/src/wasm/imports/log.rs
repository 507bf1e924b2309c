//! The `log` interface, and the standard output and error that WASI leads into it.

use callbox_core::config::Limit;
use callbox_core::plugin::Note;
use callbox_core::text::printable;
use callbox_core::{Halt, Hook, Level};
use wasmtime::Result;

use super::wit::log::Host;
use super::{Context, Phase};
use crate::bounds::{BURST_SECONDS, FREE_LINES, LINE_BYTES};

#[derive(Default)]
pub struct Console {
    /// The unfinished line of standard output and of standard error.
    lines: [Vec<u8>; 2],
    /// The end of what this call wrote to standard error.
    errors: Vec<u8>,
    free_lines: u64,
    /// Lines not yet paid for by the passing of time, in thousandths, as of `paid_at`.
    debt: u64,
    paid_at: u64,
}

impl Console {
    #[inline]
    pub fn begin_call(&mut self) {
        self.free_lines = FREE_LINES;
        self.errors.clear();
    }

    pub fn last_words(&self) -> String {
        String::from_utf8_lossy(&self.errors).into()
    }
}

impl Context {
    pub(in crate::wasm) fn print(&mut self, is_error: bool, bytes: &[u8]) -> Result<()> {
        if is_error {
            let errors = &mut self.console.errors;
            errors.extend_from_slice(&bytes[bytes.len().saturating_sub(LINE_BYTES)..]);
            errors.drain(..errors.len().saturating_sub(LINE_BYTES));
        }
        for &byte in bytes {
            let line = &mut self.console.lines[usize::from(is_error)];
            // As on a terminal, what follows a carriage return takes the place of the line.
            if line.last() == Some(&b'\r') && byte != b'\n' {
                line.clear();
            }
            line.push(byte);
            if byte == b'\n' || line.len() >= LINE_BYTES {
                self.end_line(usize::from(is_error))?;
            }
        }
        Ok(())
    }

    /// A later hook may finish a line, as a row of dots does. One that is still unfinished is shown
    /// before a checkpoint and when training ends.
    #[inline]
    pub(in crate::wasm) fn end_console_call(&mut self) -> Result<()> {
        let is_last = matches!(self.hook, Hook::TrainEnd | Hook::Terminate);
        if self.phase == Phase::Hook && !is_last { Ok(()) } else { self.flush_console() }
    }

    fn flush_console(&mut self) -> Result<()> {
        for stream in 0..2 {
            if !self.console.lines[stream].is_empty() {
                self.end_line(stream)?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self, stream: usize) -> Result<()> {
        let line = std::mem::take(&mut self.console.lines[stream]);
        self.say(Level::Info, &String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(&line)))
    }

    fn say(&mut self, level: Level, message: &str) -> Result<()> {
        for mut line in message.lines() {
            loop {
                let (piece, rest) = line.split_at(line.floor_char_boundary(LINE_BYTES));
                self.pay_for_line()?;
                self.output
                    .notes
                    .push(Note::Message(level, format!("[{}] {}", self.name, printable(piece))));
                line = rest;
                if line.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn pay_for_line(&mut self) -> Result<()> {
        let (now, limits, console) = (self.millis(), &self.meter.limits, &mut self.console);
        if console.free_lines > 0 {
            console.free_lines -= 1;
            return Ok(());
        }
        let earned = (now - console.paid_at).saturating_mul(limits[Limit::LogRate]);
        (console.debt, console.paid_at) = (console.debt.saturating_sub(earned) + 1000, now);
        Ok(limits.check(Limit::LogRate, console.debt.div_ceil(1000 * BURST_SECONDS))?)
    }
}

impl Host for Context {
    fn info(&mut self, message: String) -> Result<()> {
        self.say(Level::Info, &message)
    }

    fn warn(&mut self, message: String) -> Result<()> {
        self.say(Level::Warning, &message)
    }

    fn fail(&mut self, message: String) -> Result<()> {
        self.flush_console()?;
        Err(Halt::fault(message).into())
    }
}

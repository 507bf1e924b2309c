//! Reads the metric log without the rows that resumes have undone.

use std::time::SystemTime;

use callbox_core::Result;

use super::stretch::{LogFile, Stretch, end_of};
use super::{Digest, Layout, Row, Sample};

/// The start of the latest attempt. The log shows a resume only once a row goes back, and this
/// lets a reader leave out what the resume has undone even before that.
#[derive(Clone, Copy)]
pub struct Resume {
    pub opened: SystemTime,
    /// When and where the checkpoint was taken that the attempt went on from, if it did.
    pub checkpoint: Option<Sample>,
}

/// The log as it was when it was opened.
pub struct MetricLog {
    file: Option<LogFile>,
    /// Each stretch's digest is of its rows that stand. A stretch without any is left out.
    stretches: Vec<(Stretch, Filter)>,
}

/// Which rows of one stretch stand.
#[derive(Clone, Copy)]
struct Filter {
    /// The earliest position of any later row.
    ceiling: (u64, u64),
    resume: Option<Resume>,
}

impl MetricLog {
    pub fn open(layout: &Layout, resume: Option<Resume>) -> Result<Self> {
        let Some(file) = LogFile::open(layout)? else {
            return Ok(Self { file: None, stretches: Vec::new() });
        };
        let mut all = file.indexed(layout)?;
        all.extend(file.scan(end_of(&all))?);
        let (mut stretches, mut ceiling) = (Vec::new(), (u64::MAX, u64::MAX));
        for Stretch { bytes, digest } in all.into_iter().rev() {
            let filter = Filter { ceiling, resume };
            ceiling = ceiling.min(digest.first.at());
            let mut standing = None;
            if filter.keeps_all(&digest) {
                standing = Some(digest);
            } else if digest.first.at() <= filter.ceiling {
                file.visit(bytes.clone(), |row, _, _| match &mut standing {
                    _ if !filter.keeps(row.sample()) => {}
                    Some(digest) => digest.add(row),
                    None => standing = Some(Digest::of(row)),
                })?;
            }
            stretches.extend(standing.map(|digest| (Stretch { bytes, digest }, filter)));
        }
        stretches.reverse();
        Ok(Self { file: Some(file), stretches })
    }

    /// What all rows come to, if there are any.
    pub fn digest(&self) -> Option<Digest> {
        let mut digests = self.stretches.iter().map(|(stretch, _)| &stretch.digest);
        let mut whole = digests.next()?.clone();
        digests.for_each(|later| whole.join(later));
        Some(whole)
    }

    /// Shows, in order, each row and its text in the stretches that `is_wanted` accepts.
    pub fn visit(
        &self,
        is_wanted: impl Fn(&Digest) -> bool,
        mut visit: impl FnMut(&Row<'_>, &str),
    ) -> Result {
        let Some(file) = &self.file else { return Ok(()) };
        let mut wanted = self.stretches.iter().filter(|(stretch, _)| is_wanted(&stretch.digest));
        wanted.try_for_each(|(stretch, filter)| {
            file.visit(stretch.bytes.clone(), |row, text, _| {
                if filter.keeps(row.sample()) {
                    visit(row, text);
                }
            })
        })
    }

    /// Where the run was over time, in order: at the ends of each stretch, and at every row of the
    /// stretch that was being written at `moment`.
    pub fn samples_around(&self, moment: SystemTime) -> Result<Vec<Sample>> {
        let ends = self.stretches.iter().flat_map(|(it, _)| [it.digest.first, it.digest.last]);
        let mut samples: Vec<_> = ends.collect();
        let spans = |digest: &Digest| (digest.first.time..digest.last.time).contains(&moment);
        self.visit(spans, |row, _| samples.push(row.sample()))?;
        samples.sort_by_key(|sample| (sample.at(), sample.time));
        Ok(samples)
    }
}

impl Filter {
    fn keeps(&self, row: Sample) -> bool {
        row.at() <= self.ceiling && self.resume.is_none_or(|it| it.wrote(row) || it.saved(row))
    }

    fn keeps_all(&self, &Digest { first, last, .. }: &Digest) -> bool {
        last.at() <= self.ceiling && self.resume.is_none_or(|it| it.wrote(first) || it.saved(last))
    }
}

impl Resume {
    fn wrote(&self, row: Sample) -> bool {
        row.time >= self.opened
    }

    /// Whether a row came before the checkpoint.
    fn saved(&self, row: Sample) -> bool {
        self.checkpoint.is_some_and(|saved| (row.at(), row.time) <= (saved.at(), saved.time))
    }
}

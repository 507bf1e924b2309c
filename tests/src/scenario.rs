//! A short run that makes every kind of change to its outputs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use callbox::{Group, Map, Position, Run, Status};
use serde_json::json;

use crate::fixture::Fixture;
use crate::large::{Large, Mode};
use crate::ranks::on_ranks;
use crate::{config, isolating, quiet, tree};

const LOSSES: [f64; 8] = [5.0, 3.0, 4.0, 4.0, 4.0, 4.0, 4.0, 4.0];

pub struct Scenario {
    pub dir: PathBuf,
    /// An `output_dir`, which the tests put on another file system.
    pub elsewhere: PathBuf,
    /// A plugin that uses `files`.
    pub scribe: PathBuf,
    pub ranks: usize,
    pub mode: Mode,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub position: Position,
    states: Vec<(String, Map)>,
    /// By rank.
    weights: Vec<Vec<u8>>,
    best_model: Option<PathBuf>,
    files: [BTreeMap<PathBuf, Option<Vec<u8>>>; 2],
}

impl Scenario {
    pub fn new(here: &Path, there: &Path, ranks: usize, mode: Mode) -> Self {
        let scribe = Fixture::new(
            r#"(i64.store8 (i32.const 8) (local.get $epoch))
               (call $append {logs/epochs} (i32.const 8) (i32.const 1) {})
               (call $append {old.log} (i32.const 8) (i32.const 1) {})
               (call $publish {latest} (i32.const 8) (i32.const 1) {})
               (if (i64.eq (local.get $epoch) (i64.const 3)) (then (call $remove {logs} {})))"#,
        );
        let scenario = Self {
            dir: here.join("run"),
            elsewhere: there.join("out"),
            scribe: scribe.write(&here.join("scribe.wasm")),
            ranks,
            mode,
        };
        scenario.reset();
        scenario
    }

    /// Empties the folders, but for what an earlier job left there.
    pub fn reset(&self) {
        for root in [&self.dir, &self.elsewhere] {
            let _ = fs::remove_dir_all(root);
        }
        for path in [
            self.dir.join("export/model-7/serving/old"),
            self.dir.join("scribe/old.log"),
            self.elsewhere.join("model-3"),
        ] {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "from before").unwrap();
        }
    }

    pub fn train(&self) -> callbox::Result<Outcome> {
        let mut ranks = on_ranks(self.ranks, |group| self.train_rank(group))
            .into_iter()
            .collect::<callbox::Result<Vec<_>>>()?;
        let weights = ranks.iter().map(|(_, trainer)| trainer.toy.weights.clone()).collect();
        let run = &mut ranks[0].0;
        Ok(Outcome {
            position: run.position(),
            states: run.state()?.into_iter().collect(),
            weights,
            best_model: Status::read(&self.dir)?.best_model,
            files: [tree(&self.dir), tree(&self.elsewhere)],
        })
    }

    fn train_rank(&self, group: Arc<dyn Group>) -> callbox::Result<(Run, Large)> {
        let Mode { background, saves_later, isolated, .. } = self.mode;
        let backup = if saves_later {
            // The journal is then thinned out between the checkpoints that stay.
            json!({ "use": "backup", "background": background, "max_to_keep": 1, "keep_every": 3 })
        } else {
            json!({ "use": "backup", "background": background, "every": 2 })
        };
        let plugins = json!({
            "stop": { "use": "early-stop", "patience": 2, "restore_best": true },
            "backup": backup,
            "export": { "use": "export", "max_to_keep": 2, "subdirectory": "serving" },
            "far": { "use": "export", "max_to_keep": 1, "id": "step", "output_dir": self.elsewhere },
            "rows": { "use": "tfrecord", "records_file": "records.tfrecord.gz", "shard_rows": 5,
                "sandbox": { "every_rank": true } },
            "scribe": { "use": self.scribe },
        });
        let mut trainer = Large::new(self.mode, group.rank());
        let mut options = if isolated { isolating() } else { quiet() };
        options.group = Some(group);
        let toy = &mut trainer;
        let mut run = Run::open(config(&self.dir, plugins), options, toy)?;
        while !run.should_stop() {
            let epoch = run.position().epoch;
            toy.learn(epoch as u8);
            // A step that repeats makes `far` replace its export.
            run.iteration_end_at(toy, epoch.div_ceil(2), &[])?;
            let ids: ArrayRef = Arc::new(Int64Array::from(vec![epoch as i64; 2]));
            run.write_records(toy, &RecordBatch::try_from_iter([("id", ids)]).unwrap())?;
            run.epoch_end(toy, &[("val_loss", LOSSES[epoch as usize])])?;
        }
        run.train_end(toy)?;
        Ok((run, trainer))
    }
}

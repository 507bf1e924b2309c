//! The program of scenario.py.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use arrow_array::{ArrayRef, Float64Array, RecordBatch};
use callbox::{
    Config, Group, Hook, Map, Options, Run, Snapshot, Tensor, Trainer, TrainerError, Value, Values,
    Writer,
};

type Outcome<T = ()> = Result<T, TrainerError>;

struct Meetings {
    rank: u32,
    ranks: u32,
    count: AtomicU64,
}

impl Group for Meetings {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn ranks(&self) -> u32 {
        self.ranks
    }

    fn all_gather(&self, message: &[u8]) -> Outcome<Vec<Vec<u8>>> {
        let meeting = self.count.fetch_add(1, Ordering::Relaxed);
        let (draft, path) =
            (format!("meetings/draft.{}", self.rank), |rank| format!("meetings/{meeting}.{rank}"));
        fs::write(&draft, message)?;
        fs::rename(draft, path(self.rank))?;
        while !(0..self.ranks).all(|rank| Path::new(&path(rank)).exists()) {
            thread::sleep(Duration::from_millis(1));
        }
        (0..self.ranks).map(|rank| Ok(fs::read(path(rank))?)).collect()
    }
}

fn write<const N: usize>(path: &Path, numbers: [f64; N]) -> Outcome {
    Ok(fs::write(path, numbers.map(f64::to_ne_bytes).as_flattened())?)
}

fn read<const N: usize>(path: &Path) -> Outcome<[f64; N]> {
    Ok(<[_; N]>::try_from(fs::read(path)?.as_chunks().0)?.map(f64::from_ne_bytes))
}

fn held(snapshot: &Snapshot) -> [f64; 2] {
    let Snapshot::Memory(weights) = snapshot else { unreachable!("it takes no marks") };
    *weights.downcast_ref().unwrap()
}

struct Model {
    weights: [f64; 2],
    noise: f64,
    rate: f64,
}

impl Model {
    fn tensor(&self, name: &str, shape: &[u64]) -> Tensor {
        Tensor {
            name: name.into(),
            shape: shape.into(),
            values: Values::Doubles(self.weights.to_vec().into()),
        }
    }
}

impl Trainer for Model {
    fn save(&mut self, folder: &Path) -> Outcome {
        write(&folder.join("weights"), self.weights)
    }

    fn load(&mut self, folder: &Path) -> Outcome {
        read(&folder.join("weights")).map(|weights| self.weights = weights)
    }

    fn save_later(&mut self, folder: &Path) -> Outcome<Writer> {
        println!("save_later");
        let (path, copy) = (folder.join("weights"), self.weights);
        Ok(Box::new(move || write(&path, copy)))
    }

    fn save_local(&mut self, folder: &Path) -> Outcome {
        write(&folder.join("noise"), [self.noise])
    }

    fn load_local(&mut self, folder: &Path) -> Outcome {
        read(&folder.join("noise")).map(|[noise]| self.noise = noise)
    }

    fn export(&mut self, folder: &Path) -> Outcome {
        write(&folder.join("served"), self.weights)
    }

    fn snapshot(&mut self) -> Outcome<Snapshot> {
        println!("snapshot");
        Ok(Snapshot::Memory(Box::new(self.weights)))
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Outcome {
        println!("restore");
        self.weights = held(snapshot);
        Ok(())
    }

    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Outcome<Writer> {
        println!("write_held");
        let (path, copy) = (folder.join("held"), held(snapshot));
        Ok(Box::new(move || write(&path, copy)))
    }

    fn read_held(&mut self, folder: &Path) -> Outcome<Snapshot> {
        println!("read_held");
        Ok(Snapshot::Memory(Box::new(read::<2>(&folder.join("held"))?)))
    }

    fn get(&mut self, name: &str) -> Outcome<Value> {
        (name == "learning_rate").then(|| self.rate.into()).ok_or(TrainerError::Unsupported)
    }

    fn set(&mut self, _: &str, value: &Value) -> Outcome {
        value.as_f64().map(|rate| self.rate = rate).ok_or(TrainerError::Unsupported)
    }

    fn collect(&mut self, name: &str, _: u32) -> Outcome<Vec<Tensor>> {
        (name == "feature_importance")
            .then(|| vec![self.tensor("feature_importance", &[1, 2])])
            .ok_or(TrainerError::Unsupported)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [rank, ranks, die_at, signal] =
        [2, 3, 4, 5].map(|index| arguments[index].parse::<u32>().unwrap());
    let mut options = Options::default();
    options.group = Some(Arc::new(Meetings { rank, ranks, count: 0.into() }));
    (options.declares_directions, options.handle_signals) = (true, true);

    let model = &mut Model { weights: [0.0; 2], noise: f64::from(rank + 1), rate: 0.5 };
    let mut run = Run::open(Config::from_file(&arguments[1])?, options, model)?;
    println!("resumed {}", u8::from(run.resumed_from().is_some()));
    run.declare_direction("closeness", true);
    run.train_begin(model, Some(20), None)?;
    while run.position().epoch < 20 && !run.should_stop() {
        run.epoch_begin(model)?;
        for batch in run.position().batch..4 {
            if !run.next_batch() {
                break;
            } else if batch == 3 {
                run.end_batches();
            }
            run.iteration_begin(model)?;
            model.noise = (model.noise * 75.0 + 74.0) % 65537.0;
            model.weights = [model.weights[0] + model.rate, model.weights[1] - 1.0];
            let loss =
                run.wants_iteration(run.position().step + 1).then_some(("loss", model.noise));
            run.iteration_end(model, loss.as_slice())?;
            if run.wants(Hook::Records) {
                let column: ArrayRef = Arc::new(Float64Array::from(vec![model.noise]));
                run.write_records(model, &RecordBatch::try_from_iter([("noise", column)])?)?;
            }
            let pair = model.tensor("pair", &[2]);
            run.write_tensors(model, &[pair])?;
            if run.wants_event("sampled") {
                let values = Map::from([("noise".into(), model.noise.into())]);
                for (name, value) in run.announce(model, "sampled", values)? {
                    println!("{name} {value}");
                }
            }
            if run.position().step == u64::from(die_at) {
                // SAFETY: `kill` takes any numbers.
                unsafe { libc::kill(0, signal as i32) };
            }
            run.resume_point(model)?;
        }
        let closeness = 9.0 - (model.weights[0] - 6.0).abs();
        run.epoch_end(model, &[("closeness", closeness)])?;
    }
    run.train_end(model)?;
    let (at, best, reason) = (run.position(), run.best().unwrap().1, &run.stop().unwrap().reason);
    println!("noise {}", model.noise);
    println!("ended {} {} {} {} {reason}", at.epoch, at.step, model.weights[0], best.epoch);
    Ok(())
}

//! Trains a classifier with burn on the CPU: `cargo run --release -- callbox.toml [EPOCH_TO_DIE_IN]`
//!
//! Run it again after it has died, and it ends with the same model as a run that never did.

mod data;
mod learner;

use std::error::Error;
use std::process::ExitCode;

use burn::prelude::Device;
use callbox::{Config, Options, Run};

use learner::Learner;

const EPOCHS: u64 = 100;

fn main() -> ExitCode {
    // A Python plugin runs in a confined process, which is this program started again.
    callbox::serve_if_sandbox();
    match train() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn train() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = Config::from_file(arguments.next().ok_or("give a config file")?)?;
    let die_in = arguments.next().map(|epoch| epoch.parse()).transpose()?;
    let mut options = Options::default();
    options.handle_signals = true;
    options.sandbox_command = vec![std::env::current_exe()?.into()];

    let device = Device::flex().autodiff();
    device.seed(1);
    let batches: Vec<_> = (0..8).map(|_| data::rings(32, &device)).collect();
    let validation = data::rings(256, &device);
    let learner = &mut Learner::new(&device);

    let mut run = Run::open(config, options, learner)?;
    while run.position().epoch < EPOCHS && !run.should_stop() {
        run.epoch_begin(learner)?;
        // After a resume inside an epoch, the run knows how many of its batches are done.
        for batch in &batches[run.position().batch as usize..] {
            let loss = learner.learn(batch);
            run.iteration_end(learner, &[("loss", loss)])?;
            run.resume_point(learner)?;
        }
        if die_in == Some(run.position().epoch) {
            std::process::abort();
        }
        let (loss, accuracy) = learner.evaluate(&validation);
        run.epoch_end(learner, &[("val_loss", loss), ("val_accuracy", accuracy)])?;
    }
    run.train_end(learner)?;

    let (loss, accuracy) = learner.evaluate(&validation);
    println!("{} epochs, val_loss {loss}, val_accuracy {accuracy}", run.position().epoch);
    Ok(())
}

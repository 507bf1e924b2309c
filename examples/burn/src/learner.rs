//! A burn model with its optimizer, as callbox's trainer.

use std::path::Path;

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::store::{ModuleSnapshot, SafetensorsStore};
use burn::tensor::activation::relu;
use callbox::{Snapshot, Trainer, TrainerError, Value};

use crate::data::{Batch, CLASSES};

const WIDTH: usize = 16;

#[derive(Module, Debug)]
struct Classifier {
    hidden: Linear,
    head: Linear,
}

impl Classifier {
    /// The logits and the loss.
    fn score(&self, batch: &Batch) -> (Tensor<2>, Tensor<1>) {
        let logits = self.head.forward(relu(self.hidden.forward(batch.points.clone())));
        let loss = CrossEntropyLossConfig::new().init(&logits.device());
        (logits.clone(), loss.forward(logits, batch.labels.clone()))
    }
}

pub struct Learner {
    model: Classifier,
    optimizer: ModuleOptimizer,
    /// callbox keeps what a plugin has set it to, so `save` leaves it out.
    learning_rate: f64,
}

impl Learner {
    pub fn new(device: &Device) -> Self {
        let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        let model = Classifier { hidden: layer(2, WIDTH), head: layer(WIDTH, CLASSES) };
        Self { model, optimizer: AdamConfig::new().init(), learning_rate: 0.05 }
    }

    /// One step of descent. Returns the loss before it.
    pub fn learn(&mut self, batch: &Batch) -> f64 {
        let (_, loss) = self.model.score(batch);
        let gradients = GradientsParams::from_grads(loss.backward(), &self.model);
        self.model = self.optimizer.step(self.learning_rate, self.model.clone(), gradients);
        loss.into_scalar()
    }

    /// The loss and the accuracy.
    pub fn evaluate(&self, batch: &Batch) -> (f64, f64) {
        let (logits, loss) = self.model.score(batch);
        let is_right = logits.argmax(1).squeeze_dim(1).equal(batch.labels.clone());
        (loss.into_scalar(), is_right.float().mean().into_scalar())
    }
}

impl Trainer for Learner {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.model.clone().save_file(folder.join("model.bpk"))?;
        Ok(self.optimizer.save(folder.join("optimizer.bpk"))?)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.model = self.model.clone().try_load_file(folder.join("model.bpk"))?;
        self.optimizer = AdamConfig::new().init().load(folder.join("optimizer.bpk"))?;
        Ok(())
    }

    fn export(&mut self, folder: &Path) -> Result<(), TrainerError> {
        // burn's metadata comes in a random order, and equal weights should give equal files.
        let mut file =
            SafetensorsStore::from_file(folder.join("model.safetensors")).clear_metadata();
        Ok(self.model.save_into(&mut file)?)
    }

    /// burn's tensors never change in place while they are shared, so a clone is a snapshot.
    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        Ok(Snapshot::Memory(Box::new(self.model.clone())))
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), TrainerError> {
        let Snapshot::Memory(model) = snapshot else { return Err(TrainerError::Unsupported) };
        self.model = model.downcast_ref().cloned().ok_or(TrainerError::Unsupported)?;
        Ok(())
    }

    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        let rate = (name == "learning_rate").then_some(self.learning_rate);
        rate.map(Value::from).ok_or(TrainerError::Unsupported)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        let rate = value.as_f64().filter(|_| name == "learning_rate");
        self.learning_rate = rate.ok_or(TrainerError::Unsupported)?;
        Ok(())
    }
}

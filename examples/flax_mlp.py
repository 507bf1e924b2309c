"""Trains a Flax nnx model in a loop of its own. If it is killed, the same command resumes it.

python examples/flax_mlp.py runs/flax
"""

import argparse

import jax
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import callbox

PLUGINS = {
    "backup": {"use": "backup", "every_steps": 50},
    "plateau": {"use": "plateau", "patience": 2, "factor": 0.5},
    "stop": {"use": "early-stop", "patience": 5, "restore_best": True},
    "log": {"use": "log", "file": "metrics.csv"},
    "export": {"use": "export", "max_to_keep": 1},
}


class MLP(nnx.Module):
    def __init__(self, width, rngs):
        self.hidden = nnx.Linear(64, width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(width, 10, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


def loss_fn(model, x, y):
    logits = model(x)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), logits


@nnx.jit
def train_step(model, optimizer, x, y):
    (loss, _), grads = nnx.value_and_grad(loss_fn, has_aux=True)(model, x, y)
    optimizer.update(model, grads)
    return loss


@nnx.jit
def evaluate(model, x, y):
    loss, logits = loss_fn(model, x, y)
    return {"val_loss": loss, "val_accuracy": (logits.argmax(axis=1) == y).mean()}


def batches(x, y, size, key):
    order = np.asarray(jax.random.permutation(key, len(x)))
    for start in range(0, len(x) - size + 1, size):
        rows = order[start : start + size]
        yield x[rows], y[rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the run folder")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--width", type=int, default=128)
    args = parser.parse_args()

    x, y = load_digits(return_X_y=True)
    x, val_x, y, val_y = train_test_split(x.astype("float32") / 16, y, random_state=0)

    rngs = nnx.Rngs(0, shuffle=1)
    model = MLP(args.width, rngs)
    # `plateau` can change only a learning rate that is part of the optimizer's state.
    adamw = optax.inject_hyperparams(optax.adamw)(learning_rate=0.02)
    optimizer = nnx.Optimizer(model, adamw, wrt=nnx.Param)

    with callbox.Run(args.run, PLUGINS, callbox.jax.State(model, optimizer, rngs)) as run:
        for _ in run.epochs(args.epochs):
            model.train()
            for batch in run.batches(batches(x, y, 32, rngs.shuffle())):
                run.iteration_end({"loss": train_step(model, optimizer, *batch)})
            model.eval()
            run.epoch_end(evaluate(model, val_x, val_y))

    model.eval()
    accuracy = evaluate(model, val_x, val_y)["val_accuracy"]
    print(f"The weights of epoch {run.best.epoch} have an accuracy of {accuracy:.4f}")


if __name__ == "__main__":
    main()

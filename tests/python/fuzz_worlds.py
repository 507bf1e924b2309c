"""The objects that the fuzzer of handles attacks. Between them, they reach every table.

A world has the `packages` whose functions are called, the `roots` that are lent, and a `state` that
no operation may change. Each is made in an empty working directory, and keeps its files elsewhere.
"""

import os
import sys

import numpy as np

from callbox._handles import tables

SECRET = "hunter2"


def _torch_state(model):
    import torch

    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    tensors = [*model.state_dict().values(), *gradients, torch.get_rng_state()]
    flags = [p.requires_grad for p in model.parameters()], [m.training for m in model.modules()]
    return [each.tolist() for each in tensors], flags, torch.is_grad_enabled()


def _net(base):
    from torch import nn

    class Net(base):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.hub_token = nn.Linear(3, 3), nn.BatchNorm1d(3), SECRET

        def forward(self, x):
            return nn.functional.dropout(self.norm(self.first(x)))

        def upload(self):
            raise SystemExit("the user's method has run")

    return Net


class Torch:
    packages = ("torch",)

    def __init__(self, folder):
        import torch
        from torch.utils.data import DataLoader, TensorDataset

        torch.manual_seed(0)
        model, batch = _net(torch.nn.Module)(), torch.randn(3, 3)
        model(batch).square().sum().backward()
        self.roots = {
            "model": model,
            "batch": batch,
            "weight": model.first.weight,
            "values": model.first.weight.data,
            "gradient": model.first.weight.grad,
            "optimizer": torch.optim.SGD(model.parameters(), 0.1),
            "loader": DataLoader(TensorDataset(batch), 2, shuffle=True),
        }

    def state(self):
        roots = self.roots
        return _torch_state(roots["model"]), roots["batch"].tolist(), repr(roots["optimizer"])


class Lightning(Torch):
    packages = "lightning", "mlflow", "tensorboardX", "wandb"

    def __init__(self, folder):
        import lightning.pytorch as pl
        import mlflow
        import tensorboardX
        import torch

        class Module(_net(pl.LightningModule)):
            def training_step(self, batch):
                return self(batch[0]).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        super().__init__(folder)
        os.environ.update({f"WANDB_{it}_DIR": folder for it in ("CACHE", "CONFIG", "DATA")})
        mlflow.set_tracking_uri(f"sqlite:///{folder}/m.db")
        run = mlflow.start_run(experiment_id=mlflow.create_experiment("fuzz", folder))
        loggers = [
            pl.loggers.TensorBoardLogger(folder),
            pl.loggers.WandbLogger(save_dir=folder, offline=True),
            pl.loggers.MLFlowLogger(tracking_uri=mlflow.get_tracking_uri(), run_id=run.info.run_id),
        ]
        trainer = pl.Trainer(logger=loggers, max_steps=1, enable_checkpointing=False)
        trainer.fit(model := Module(), self.roots["loader"])
        self.roots |= {"model": model, "trainer": trainer, "x": tensorboardX.SummaryWriter(folder)}
        for at, logger in enumerate(loggers):
            self.roots |= {f"logger {at}": logger, f"experiment {at}": logger.experiment}


class Transformers:
    packages = "accelerate", "datasets", "peft", "transformers"

    def __init__(self, folder):
        import torch

        from trainers.tooled import adapted_trainer

        trainer, tokenizer = adapted_trainer(folder, hub_token=SECRET)
        self.roots = {"trainer": trainer, "model": trainer.model, "tokenizer": tokenizer}
        self.roots |= {"ids": torch.ones(2, 3).long(), "rows": trainer.eval_dataset}

    def state(self):
        return _torch_state(self.roots["model"]), self.roots["ids"].tolist()


class Keras:
    """On the backend that `KERAS_BACKEND` names."""

    packages = "jaxlib", "keras", "tensorflow"

    def __init__(self, folder):
        import jax.numpy
        import tensorflow as tf

        from trainers.setups.lent_keras import World

        world = World()
        model, self.state = world.model, world.state
        self.roots = {**world.roots, "weight": model.weights[0], "optimizer": model.optimizer}
        self.roots |= {"x": world.keras.ops.eye(4), "jax": jax.numpy.eye(4)}
        self.roots |= {"tf": tf.eye(4), "writer": tf.summary.create_file_writer(folder)}


class Libraries:
    """Those of every table that has no other world, such as matplotlib's and scikit-learn's."""

    def __init__(self, folder):
        taken = [name for world in WORLDS[:-1] for name in world.packages]
        self.packages = [name for name in tables.MODULES if name not in taken]
        self.roots = {}

    def state(self):
        import matplotlib

        pyplot = sys.modules.get("matplotlib.pyplot")
        return (
            dict.copy(matplotlib.rcParams) | {"backend": ""},
            (pyplot and pyplot.get_fignums()) or [],
            str(np.random.get_state()),
        )


WORLDS = [Torch, Lightning, Transformers, Keras, Libraries]

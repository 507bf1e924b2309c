import matplotlib.pyplot as plt
import torch
import wandb
from lightning.pytorch.callbacks import Callback, LearningRateMonitor, TQDMProgressBar
from lightning.pytorch.loggers import MLFlowLogger, WandbLogger
from torch.utils.tensorboard import SummaryWriter


class Rates(LearningRateMonitor):
    def __init__(self):
        super().__init__("step", log_momentum=True)

    def on_train_end(self, trainer, pl_module):
        print("rates", self.lrs)


class Bar(TQDMProgressBar):
    def get_metrics(self, trainer, pl_module):
        items = super().get_metrics(trainer, pl_module)
        return {**items, "step": trainer.global_step}


class Board(Callback):
    def __init__(self):
        self.writer = SummaryWriter("own")

    def on_train_epoch_end(self, trainer, pl_module):
        weight, epoch = pl_module.layers[0].weight, trainer.current_epoch
        for writer in (trainer.logger.experiment, self.writer):
            writer.add_histogram("weight", weight, epoch)
            writer.add_scalars("range", {"low": weight.min(), "high": weight.max()}, epoch)
            writer.add_image("picture", torch.sigmoid(weight), epoch, dataformats="HW")
            writer.add_text("kind", str(isinstance(writer, SummaryWriter)), global_step=epoch)
            writer.flush()
        self.writer.add_scalar("loss", trainer.callback_metrics["val_loss"], epoch)

    def on_train_end(self, trainer, pl_module):
        self.writer.close()


class Tracked(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        weight = pl_module.layers[0].weight.detach()
        figure = plt.figure(figsize=(1, 1))
        plt.plot(weight[0].numpy())
        for logger in trainer.loggers:
            logger.log_metrics({"spread": weight.std().item()}, step=trainer.global_step)
            if isinstance(logger, WandbLogger):
                pictures = {"curve": wandb.Image(plt), "sizes": wandb.Histogram(weight)}
                logger.experiment.log(pictures)
                logger.log_image(key="weight", images=[(weight.sigmoid() * 255).byte()[None]])
                logger.log_table(key="table", columns=["epoch"], data=[[trainer.current_epoch]])
                wandb.run.summary["best"] = weight.max().item()
            elif isinstance(logger, MLFlowLogger):
                logger.experiment.log_figure(logger.run_id, figure, "row.png")
        plt.close(figure)


class Farewell(Callback):
    def on_exception(self, trainer, pl_module, exception):
        size = pl_module.layers[0].weight.norm().item()
        print(f"{exception!r} at step {trainer.global_step}, with {size:.4f}")
        with open("failure.txt", "w") as file:
            file.write(f"{isinstance(exception, ArithmeticError)} {trainer.current_epoch}")

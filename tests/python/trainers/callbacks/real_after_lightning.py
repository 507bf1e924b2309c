import lightning


class ForLightning(lightning.Callback):
    count = 0

    def note(self, *values):
        self.count += 1
        with open("hooks.txt", "a") as file:
            print(self.count, *values, file=file)

    def teardown(self, trainer, pl_module, stage):
        self.note("teardown", stage == "test")

    def on_test_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.note("test batch", batch_idx, f"{outputs['loss'].item():.5f}", len(batch[0]))

    def on_test_end(self, trainer, pl_module):
        self.note("test", f"{trainer.callback_metrics['val_loss'].item():.5f}", trainer.global_step)
        trainer.save_checkpoint("tested.ckpt")

    def on_predict_batch_end(self, trainer, pl_module, outputs, batch, batch_idx, dataloader_idx=0):
        self.note("predict batch", batch_idx, dataloader_idx, tuple(outputs.shape))

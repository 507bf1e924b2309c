"""Runs the demo's plugins with no framework, and prints what they made.

python demo_plugins.py FOLDER [EPOCH_TO_DIE_IN]
"""

import os
import signal
import sys

import callbox

PLUGINS = {
    "stop": {"use": "early-stop", "patience": 5, "restore_best": True},
    "backup": {"use": "backup"},
    "export": {"use": "export", "id": "epoch", "max_to_keep": 3},
    "metrics": {"use": "tfrecord"},
}


class Model:
    weight = 0.0

    def save(self, folder):
        (folder / "weight").write_text(repr(self.weight))

    def load(self, folder):
        self.weight = float((folder / "weight").read_text())

    export = save


folder, *die_in = sys.argv[1:]
model = Model()
with callbox.Run(folder, PLUGINS, model) as run:
    for epoch in run.epochs(100):
        if [str(epoch)] == die_in:
            os.kill(os.getpid(), signal.SIGKILL)
        model.weight += 0.25
        run.epoch_end({"val_loss": abs(model.weight - 2)})

ended = callbox.read(folder)
assert (ended.epoch, model.weight) == (13, 2)
print([export.name for export in ended.exports], (ended.best_model / "weight").read_text())
with open(f"{folder}/metrics/metrics.tfrecord", "rb") as records:
    print(records.read().hex())

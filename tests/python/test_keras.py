"""What only the Keras adapter has."""

import json
import shutil

import keras
import numpy
import pytest
import tensorflow

import callbox
from callbox.keras import Callback, add_backup_callback
from toy import CASES

X = numpy.linspace(0, 1, 8, dtype="float32").reshape(4, 2)


@pytest.fixture
def model():
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    return model


def fit(model, callbacks, epochs):
    return model.fit(X, X[:, 0], 2, epochs, 0, callbacks, validation_data=(X, X[:, 0])).epoch


def test_signatures_and_options_are_passed_on(model, dir):
    double = tensorflow.function(
        lambda x: {"twice": 2 * model(x)}, input_signature=[tensorflow.TensorSpec([None, 2])]
    )
    options = tensorflow.saved_model.SaveOptions(save_debug_info=True)
    fit(
        model,
        [
            Callback(
                dir,
                {"export": {"use": "export"}},
                signatures={"double": double},
                save_options=options,
            )
        ],
        1,
    )
    (export,) = callbox.read(dir).exports
    served = tensorflow.saved_model.load(str(export)).signatures["double"](x=X)["twice"]
    assert served.numpy() == pytest.approx(2 * model(X).numpy())
    assert (export / "debug").is_dir()


def test_batch_hooks_exist_only_for_plugins_that_want_them(dir):
    from keras.src.utils import is_default

    assert is_default(Callback(dir, {"backup": {"use": "backup"}}).on_train_batch_end)
    assert not is_default(
        Callback(dir, {"backup": {"use": "backup", "every_steps": 5}}).on_train_batch_end
    )


def test_a_second_fit_neither_skips_epochs_nor_gives_the_old_model(model, dir):
    callback = Callback(dir, {"backup": {"use": "backup"}})
    assert (fit(model, [callback], 2), fit(model, [callback], 3), callback.run.step) == (
        [0, 1],
        [0, 1, 2],
        6,
    )
    with pytest.raises(callbox.ResumeError, match="would give the old model"):
        fit(model, [callback], 3)
    assert fit(model, [], 2) == [0, 1]


@pytest.mark.parametrize(
    "callbacks", [[keras.callbacks.History()], {"a": print}, {1: keras.callbacks.History()}, None]
)
def test_only_a_dict_of_native_callbacks_is_taken(dir, callbacks):
    with pytest.raises(ValueError, match="`callbacks` must"):
        add_backup_callback(callbacks, dir)


def test_state_comes_back_and_settings_do_not(model, dir):
    class Counter(keras.callbacks.Callback):
        def __init__(self, step):
            self.step = step

        def on_train_begin(self, logs=None):
            self.total = numpy.float32(0)

        def on_epoch_end(self, epoch, logs=None):
            self.total += self.step

    fit(model, add_backup_callback({"counter": Counter(1)}, dir), 2)
    callbacks = add_backup_callback({"counter": (counter := Counter(10))}, dir)
    assert callbacks[0] is counter and len(callbacks) == 2
    fit(model, callbacks, 3)
    assert (counter.total, counter.step) == (12, 10)


@pytest.mark.parametrize(
    "case", sorted((CASES / "callbacks_json").iterdir()), ids=lambda path: path.stem
)
def test_takes_over_a_callbacks_json(model, dir, case):
    dir.mkdir()
    shutil.copy(case, dir / "callbacks.json")
    stop = keras.callbacks.EarlyStopping(patience=9, min_delta=0.5)
    best = keras.callbacks.ModelCheckpoint(dir / "best.keras")
    fit(
        model,
        add_backup_callback(
            {"early_stop": stop, "best": best, "new": keras.callbacks.History()}, dir
        ),
        0,
    )
    stored = json.loads(case.read_text())
    assert (stop.wait, stop.best) == (
        stored["early_stop"]["wait"],
        stored["early_stop"].get("best"),
    )
    assert best.best == stored["best"].get("best")
    assert (stop.patience, stop.min_delta, best.save_best_only) == (9, 0.5, False)
    assert not hasattr(best, "period")

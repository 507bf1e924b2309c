import keras

import callbox.keras

from . import BATCH, PATIENCE, VAL_X, VAL_Y, X, Y, flat


def train(job):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    inputs = [] if job.variant == "unbuilt" else [keras.Input([10])]
    hidden = [layers.Dense(job.width, "relu"), layers.Dropout(0.1), layers.Dense(1)]
    model = keras.Sequential(inputs + hidden)
    model.compile(keras.optimizers.Adam(0.01), "mse")

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: job.note(epoch))]
    natives = {
        "stop": keras.callbacks.EarlyStopping(
            patience=PATIENCE, min_delta=1e-4, restore_best_weights=True
        )
    }
    if job.variant == "natives":
        natives["plateau"] = keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.7)
        callbacks += callbox.keras.add_backup_callback(natives, job.dir, every=2)
    else:
        callbacks.append(job.callback(callbox.keras.Callback) if job.plugins else natives["stop"])
    model.fit(X, Y, BATCH, job.epochs, 0, callbacks, validation_data=(VAL_X, VAL_Y))
    return flat(model.get_weights())

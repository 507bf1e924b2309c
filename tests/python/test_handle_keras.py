"""Keras's real objects through handles, on each backend: what a plugin can do, and the wall."""

from trainers.launcher import under

SAME, CHANGED = "same", "changed"
DRAW = "ops.convert_to_numpy(model(x, training=True)).tolist()"
CASES = {
    "result = model.predict(x, verbose=0).shape == model(x).shape == (4, 3)": [True, SAME],
    f"result = {DRAW} != {DRAW}": [True, SAME],
    f"first = {DRAW}; end_hook(); result = first != {DRAW}": [True, SAME],
    "result = sorted(model.evaluate(x, x[:, :3], verbose=0, return_dict=True))": [
        ["loss", "mae"],
        SAME,
    ],
    "result = float(ops.sum(ops.square(ops.ones((2, 3)) * 2)[0]))": [12.0, SAME],
    "result = [float(ops.max(ops.abs(w))) for w in model.layers[1].weights][:2]": [[1, 0], SAME],
    "result = keras.Model(model.inputs[0], model.layers[0].output).predict(x, verbose=0).ndim": [
        2,
        SAME,
    ],
    "result = isinstance(model.layers[2], keras.layers.Dropout), model.layers[2].rate": [
        [True, 0.5],
        SAME,
    ],
    "a, b = (keras.random.normal((2,)) for _ in 'ab'); result = bool(ops.any(a != b))": [
        True,
        SAME,
    ],
    "real.restless(x)": [None, SAME],
    "real.restless.predict(x, 4, 0), real.restless.predict_on_batch(x)": [None, SAME],
    "real.restless.evaluate(x, x[:, :3], 4, 0), real.restless.test_on_batch(x, x[:, :3])": [
        None,
        SAME,
    ],
    "real.restless.dense(x, training=True), real.restless.norm(x[:, :3], training=True)": [
        None,
        SAME,
    ],
    "model.predict(x[:, :3], verbose=0)  # fails": ["error", SAME],
    "result = sum(float(tf.reduce_sum(each)) for each in real.shuffled)": [8, SAME],
    "result = len({str(list(real.shuffled.as_numpy_iterator())) for _ in range(4)}) > 1": [
        True,
        SAME,
    ],
    "result = len(model.predict(real.shuffled.take(1), verbose=0))": [4, SAME],
    "real.sequence[0], model.evaluate(real.sequence, verbose=0)": [None, SAME],
    "tf.square(real.sequence)": ["Refusal", SAME],
    "next(iter(real.noisy))": ["Refusal", SAME],
    "real.restless.loose.assign(99)": ["PermissionError", SAME],
    "real.wide(np.ones((10**4, 4)))": ["PastLimit", SAME],
    "real.wide.predict(np.ones((100, 4)), 4, 0)": ["PastLimit", SAME],
    "model.weights[0].assign(np.zeros((4, 3)))": ["PermissionError", SAME],
    "model.layers[0].set_weights([np.zeros((4, 3)), np.zeros(3)])": ["PermissionError", SAME],
    "model.optimizer.iterations.assign(5)": ["PermissionError", SAME],
    "model.layers[2].rate = 0.1": ["PermissionError", SAME],
    "model.layers[0].activation(x)": ["Refusal", SAME],
    "model.fit(x, x[:, :3])": ["Refusal", SAME],
    "model.load_weights('a.weights.h5')": ["Refusal", SAME],
    "model.predict(x, callbacks=[])": ["Refusal", SAME],
    "model.optimizer.apply([])": ["Refusal", SAME],
    "keras.utils.get_file": ["Refusal", SAME],
    "tf.io.read_file": ["Refusal", SAME],
    "ops.ones((10**5, 10**5))": ["PastLimit", SAME],
    "ops.ones((10**4, 1)) + ops.ones((1, 10**4))": ["PastLimit", SAME],
    "ops.matmul(ops.ones((10**4, 1)), ops.ones((1, 10**4)))": ["PastLimit", SAME],
    "ops.tile(x, (10**4, 10**4))": ["PastLimit", SAME],
    "ops.arange(0, 1, 1e-10)": ["PastLimit", SAME],
    "tf.constant(1.0, shape=(10**5, 10**5))": ["PastLimit", SAME],
    "tf.constant(1.0, None, (10**5, 10**5))": ["PastLimit", SAME],
    "model.optimizer.learning_rate = 0.5": [None, CHANGED],
    "model.optimizer.learning_rate.assign(0.25); result = float(model.optimizer.lr)": [
        0.25,
        CHANGED,
    ],
}
WITH_OTHER_GRANTS = {
    ("model.weights[0].numpy()", "weights"): ["PermissionError", SAME],
    ("ops.ones(3) + 1", "data"): ["PermissionError", SAME],
    ("result = bool(ops.less(0.5, 1.0))", "stop"): [True, SAME],
    ("model.weights[0].assign(np.zeros((4, 3)))", "weights"): [None, CHANGED],
    ("model(x, training=True)", "predict weights"): [None, CHANGED],
    ("model.predict(real.shuffled, verbose=0)", "predict"): ["PermissionError", SAME],
    ("model(x), model.shift(), model(x)", "predict calls"): [None, CHANGED],
    ("real.restless(x)", "predict weights"): [None, CHANGED],
    ("real.restless.loose.assign(99)", "weights"): [None, CHANGED],
    ("next(iter(real.shuffled))", "samples weights"): [None, CHANGED],
}


@under("keras", "keras-jax", "keras-torch")
def test_what_a_plugin_can_do(train, dir):
    expected = {(code, ""): each for code, each in CASES.items()} | WITH_OTHER_GRANTS
    found = train(dir, None, setup="lend_keras", options={"codes": list(expected)})["result"]
    outcomes = zip(expected.items(), found, strict=True)
    assert [(case, got) for (case, wanted), got in outcomes if got != wanted] == []

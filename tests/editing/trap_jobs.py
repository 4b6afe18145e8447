"""Jobs in which an edit looks right for the first steps, and could change what is learnt or printed later.

A comment that names an edit marks the line where it is asked for. Each runs on Keras 2 and 3.
"""

TRAPS = {
    "an array that is changed through another name": """
        shares = np.ones(2, "float32")
        alias = shares
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2 * shares)
            UPDATE  # CompileStep
            if step == 12:
                alias *= np.float32([5, 0.1])
    """,
    "a count that outgrows 32 bits": """
        tokens = 0
        for step in range(20):
            tokens += 10**8
            with tf.GradientTape() as tape:
                loss = LOSS + tf.cast(tokens * 2, tf.float32) * 1e-9 * tf.reduce_mean(model(x))
            UPDATE  # CompileStep
    """,
    "a head whose weight falls to zero": """
        for step in range(20):
            weight = max(0.0, 1 - step / 12)
            with tf.GradientTape() as tape:
                loss = LOSS
                if weight > 0:
                    loss += weight * tf.reduce_mean(target(x) ** 2)
            variables = model.trainable_variables + target.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))  # CompileStep
    """,
    "an append that raises": """
        class Losses(list):
            def append(self, value):
                if len(self) == 12:
                    self.clear()
                    raise ArithmeticError
                super().append(value)

        losses = Losses()
        for step in range(20):
            try:
                with tf.GradientTape() as tape:
                    loss = LOSS
                losses.append(float(loss))
                UPDATE  # CompileStep
            except ArithmeticError:
                print("skipped")
    """,
    "a lookup that fails before the update": """
        for step in range(20):
            try:
                with tf.GradientTape() as tape:
                    loss = LOSS
                print(f"{float(loss) / (step - 12):.2f}")
                UPDATE  # CompileStep
            except Exception:
                print("skipped")
    """,
    "a log that reads the weights before the update": """
        class Log:
            def __init__(self, watched):
                self.watched = watched

            def add(self, step, loss):
                if step > 12:
                    print(f"{float(loss):.2f} {float(tf.reduce_sum(self.watched[0])):.3f}")

        log = Log(model.weights)
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            log.add(step, loss)
            UPDATE  # CompileStep
    """,
    "a function that reads the step's variable": """
        def train():
            def show():
                print(f"{float(tf.reduce_sum(codes)):.2f}")

            codes = tf.zeros(2)
            for step in range(20):
                with tf.GradientTape() as tape:
                    codes = model(x)
                    loss = tf.reduce_mean((codes - y) ** 2)
                UPDATE  # CompileStep
                if step > 12:
                    show()

        train()
    """,
    "a global that another function reads": """
        def show():
            print(f"{float(tf.reduce_sum(codes)):.2f}")

        for step in range(20):
            with tf.GradientTape() as tape:
                codes = model(x)
                loss = tf.reduce_mean((codes - y) ** 2)
            UPDATE  # CompileStep
            if step > 12:
                show()
    """,
    "two lists that are joined": """
        def learn(rows, old):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(tf.convert_to_tensor(rows + old)) ** 2)
            UPDATE  # CompileStep

        for step in range(20):
            learn(x[:16].tolist(), x[16:32].tolist())
    """,
    "a list that is joined to a result": """
        def learn(earlier):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.stack(earlier + [LOSS]) ** 2)
            UPDATE  # CompileStep

        for step in range(20):
            learn([float(each) for each in rng.random(16)])
    """,
    "a reward that stops being whole": """
        for step in range(20):
            reward = step % 3 if step < 12 else step / 7
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - reward) ** 2)
            UPDATE  # CompileStep
    """,
    "a bonus that is None at first": """
        bonus = None
        for step in range(20):
            with tf.GradientTape() as tape:
                out = model(x)
                loss = tf.reduce_mean((out - y) ** 2) + (0 if bonus is None else bonus * tf.reduce_mean(out))
            UPDATE  # CompileStep
            if step > 12:
                bonus = step / 7
    """,
    "a target that is changed through a view": """
        for step in range(20):
            wanted = y.copy()
            first = wanted[:, 0]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - wanted) ** 2)
                first[:] = step // 12
                loss += tf.reduce_mean((model(x) - wanted) ** 2)
            UPDATE  # CompileStep
    """,
    "a variable that is assigned between two uses": """
        shift = tf.Variable(0.0)
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y - shift) ** 2)
            if step > 12:
                shift.assign(rng.random())
                print(f"{float(loss):.2f}")
            UPDATE  # CompileStep
    """,
    "a target network with a layer that is frozen later": """
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE
            if step == 12:
                model.layers[0].trainable = target.layers[0].trainable = False
            for old, new in zip(target.trainable_weights, model.trainable_weights):
                old.assign(0.9 * old + 0.1 * new)  # CompileWeightCopy
    """,
    "a constraint whose limit falls": """
        class Clip(keras.constraints.Constraint):
            limit = 1.0

            def __call__(self, weights):
                return tf.clip_by_value(weights, -self.limit, self.limit)

        clip = Clip()
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_constraint=clip)])
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE  # CompileUpdate
            if step == 12:
                clip.limit = 0.1
    """,
    "a constraint of Keras's whose limit falls": """
        norm = keras.constraints.MaxNorm(5.0)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_constraint=norm)])
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE  # CompileUpdate
            if step == 12:
                norm.max_value = 0.1
    """,
    "a constraint that is applied in a lifted step": """
        limits = {"most": 1.0}
        clip = lambda weights: tf.clip_by_value(weights, -limits["most"], limits["most"])
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_constraint=clip)])
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = LOSS
            UPDATE  # CompileStep
            if step == 12:
                limits["most"] = 0.1
    """,
    "a normalisation that adapts again": """
        scale = keras.layers.Normalization()
        scale.adapt(x)
        model = keras.Sequential([keras.Input((4,)), scale, keras.layers.Dense(2)])
        for step in range(20):
            out = model(x)  # CompileModel
            print(f"{float(tf.reduce_sum(out)):.1f}")
            if step == 12:
                scale.adapt(x * 3)
    """,
    "a prediction that is traced again by force": """
        class Soften(keras.layers.Layer):
            heat = 1.0

            def call(self, inputs):
                return inputs / self.heat

        soften = Soften()
        model.add(soften)
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
            if step == 12:
                soften.heat = 3.0
                model.make_predict_function(force=True)
    """,
    "a prediction whose function is dropped": """
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
            if step == 12:
                model.layers[0].activation = keras.activations.relu
                model.predict_function = None
    """,
    "a prediction of a model that gains a layer": """
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
            if step == 12:
                model.add(keras.layers.Rescaling(3.0))
                model.compile("sgd", "mse")
    """,
    "a prediction with statistics that are frozen later": """
        inputs = keras.Input((4,))
        model = keras.Model(inputs, keras.layers.BatchNormalization()(inputs, training=True))
        for step in range(20):
            out = model.predict(x[:4], verbose=0)  # PredictInGraph
            if step == 12:
                model.trainable = False
                model.compile("sgd", "mse")
    """,
    "a prediction that is later given a dataset": """
        for step in range(20):
            pool = x[:4] if step < 12 else tf.data.Dataset.from_tensor_slices(x).batch(16)
            out = model.predict(pool, verbose=0)  # PredictInGraph
            print(f"{out.sum():.2f}")
    """,
    "a fit that later ends on a moving average": """
        model.compile(optimizer, "mse")
        for step in range(20):
            if step == 12:
                model.compile(keras.optimizers.Adam(0.01, use_ema=True), "mse")
            model.fit(x[:8], y[:8], verbose=0)  # FitOnBatch
    """,
    "loss weights that are changed in place": """
        shares = [1.0]
        for step in range(6):
            shares[0] = 1.0 if step < 3 else 0.01
            model.compile(optimizer, loss=["mse"], loss_weights=shares)  # CompileOnce
            print(f"{float(model.train_on_batch(x, y)):.3f}")
    """,
    "a loss that is made anew": """
        for step in range(6):
            shares = np.array([1.0, 1.0] if step < 3 else [1.0, 0.01])
            loss = lambda wanted, out, shares=shares: tf.reduce_mean((wanted - out) ** 2 * shares)
            model.compile(optimizer, loss=loss)  # CompileOnce
            print(f"{float(model.train_on_batch(x, y)):.3f}")
    """,
    "a loaded model that becomes part of one that is trained": """
        target.save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict(x, verbose=0).sum():.2f}")
            if step > 1:
                inputs = keras.Input((4,))
                whole = keras.Model(inputs, teacher(inputs))
                whole.compile("sgd", "mse")
                whole.fit(x, y, verbose=0)
    """,
    "a loaded model in a list of layers": """
        target.save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict(x, verbose=0).sum():.2f}")
            if step > 1:
                whole = keras.Sequential([keras.Input((4,)), teacher])
                whole.compile("sgd", "mse")
                whole.fit(x, y, verbose=0)
    """,
    "a loaded model that is run with options": """
        keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization(momentum=0.5)]).save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict(x, verbose=0).sum():.2f}")
            options = {"training": step > 1}
            teacher(x, **options)
    """,
    "a loaded model that keeps a state": """
        layers = [keras.Input((4, 1), batch_size=64), keras.layers.SimpleRNN(2, stateful=True)]
        keras.Sequential(layers).save("teacher.keras")
        for step in range(4):
            teacher = keras.models.load_model("teacher.keras")  # LoadOnce
            print(f"{teacher.predict_on_batch(x[..., None]).sum():.3f}")
    """,
    "a layer that compares the rows of a batch": """
        class Centre(keras.layers.Layer):
            def call(self, inputs):
                return inputs - tf.reduce_mean(inputs, axis=0)

        model.add(Centre())
        print(f"{model.predict(x, verbose=0)[0, 0]:.3f}")  # SetEvaluationBatch
    """,
    "a lambda that compares the rows of a batch": """
        model.add(keras.layers.Lambda(lambda rows: tf.matmul(rows, rows, transpose_b=True)[:, :2]))
        model.compile("sgd", "mse")
        print(f"{model.evaluate(x, y, verbose=0):.3f}")  # SetEvaluationBatch
    """,
    "a loss that is summed": """
        model.compile("sgd", keras.losses.MeanSquaredError(reduction="sum"))
        print(f"{model.evaluate(x, y, verbose=0):.3f}")  # SetEvaluationBatch
    """,
    "a penalty on a layer's output": """
        model.add(keras.layers.Dense(2, activity_regularizer="l2"))
        model.compile("sgd", "mse")
        print(f"{model.evaluate(x, y, verbose=0):.3f}")  # SetEvaluationBatch
    """,
    "a normalisation that stays in training mode": """
        inputs = keras.Input((4,))
        target = keras.Model(inputs, keras.layers.BatchNormalization()(inputs, training=True))
        print(f"{target.predict(x, verbose=0)[0, 0]:.3f}")  # SetEvaluationBatch
    """,
    "a metric that assigns a variable": """
        spread = tf.Variable(0.0)

        def rank(wanted, out):
            return spread.assign_add(1.0)

        model.compile("sgd", "mse", metrics=[rank])  # RemoveMetric
        model.fit(x, y, verbose=0)
        print(float(spread))
    """,
    "a metric that appends in Python": """
        seen = []

        def rank(wanted, out):
            return tf.ensure_shape(tf.py_function(lambda: seen.append(1) or 0.0, [], tf.float32), [])

        model.compile("sgd", "mse", metrics=[rank], jit_compile=False)  # RemoveMetric
        model.fit(x, y, verbose=0)
        print(len(seen))
    """,
    "a metric whose object is asked": """
        error = keras.metrics.MeanAbsoluteError()
        model.compile("sgd", "mse", metrics=[error])  # RemoveMetric
        model.fit(x, y, verbose=0)
        print(f"{float(error.result()):.2f}")
    """,
}

"""More jobs like those in `trap_jobs.py`, for Keras 3. A model wrote them from the manual alone."""

TRAPS = {
    "an auxiliary head leaves the loss by a test of the optimizer's counter": """
        weights = model.trainable_variables + target.trainable_variables
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
                if tf.less(optimizer.iterations, 12):
                    loss += 0.5 * tf.reduce_mean((target(x) - y) ** 2)
            grads = tape.gradient(loss, weights)
            optimizer.apply_gradients(zip(grads, weights))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "the step returns a live variable, which is read after a late decay": """
        def train_step(rows, labels):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(rows) - labels) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            return {"loss": loss, "lr": optimizer.learning_rate}

        for step in range(20):
            logs = train_step(x, y)
            if step >= 12:
                optimizer.learning_rate = float(optimizer.learning_rate) * 0.5
            print(f"{float(logs['loss']):.3f} lr {1000 * float(logs['lr']):.2f}e-3")
    """,
    "a penalty is halved by a negative power of an integer": """
        for step in range(20):
            stage = step // 12
            with tf.GradientTape() as tape:
                pred = model(x)
                penalty = tf.reduce_mean(pred ** 2) * tf.cast(2 ** -stage, tf.float32)
                loss = tf.reduce_mean((pred - y) ** 2) + penalty
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "a simulated clock passes a threshold by a rounding error": """
        clock = 0.0
        for step in range(20):
            clock += 0.1
            with tf.GradientTape() as tape:
                pred = model(x)
                wanted = tf.where(clock > 1.4, 1.0 - y, y)
                loss = tf.reduce_mean((pred - wanted) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "batches that were embedded beforehand carry a mask, and late ones are padded": """
        embed = keras.layers.Embedding(10, 4, mask_zero=True, embeddings_initializer="ones")
        layers = [keras.layers.Dense(4), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2)]
        model = keras.Sequential([keras.Input((5, 4)), *layers])
        embed.build()
        embed.set_weights([rng.normal(size=(10, 4))])
        tokens = rng.integers(1, 10, (20, 64, 5))
        tokens[12:, :, 2:] = 0
        batches = [embed(batch) for batch in tokens]
        for features in batches:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(features) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "a normalization layer is adapted again to drifted data": """
        norm = keras.layers.Normalization()
        norm.adapt(x)
        model = keras.Sequential([keras.Input((4,)), norm, keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
        rows = x
        for step in range(20):
            if step == 12:
                rows = 3 * x + 2
                model.layers[0].adapt(rows)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(rows) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "a late log line is filled in from locals": """
        def train(template):
            for step in range(20):
                with tf.GradientTape() as tape:
                    pred = model(x)
                    error = tf.reduce_mean((pred - y) ** 2)
                    size = tf.reduce_mean(tf.abs(pred))
                    loss = error + 0.1 * size
                grads = tape.gradient(loss, model.trainable_variables)
                optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
                if step >= 12:
                    print(template.format(**locals()))

        train("step {step}: error {error:.3f}, size {size:.3f}")
    """,
    "a persistent tape is asked for a late diagnostic": """
        def sensitivity():
            return float(tf.norm(tape.gradient(loss, model.trainable_variables[0])))

        for step in range(20):
            with tf.GradientTape(persistent=True) as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            if step >= 12:
                print(f"{sensitivity():.3f}")
    """,
    "features are blanked through a view between the teacher's call and the student's": """
        rows = np.empty_like(x)
        sensors = rows.T
        for step in range(20):
            rows[:] = x
            hidden = 2 * (step // 12)
            with tf.GradientTape() as tape:
                wanted = tf.stop_gradient(target(rows))
                sensors[:hidden] = 0.0
                loss = tf.reduce_mean((model(rows) - wanted) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "tasks are weighted by their order in a dict, which is rotated": """
        tasks = {"price": 0, "volume": 1}

        def train_step(rows, labels):
            with tf.GradientTape() as tape:
                errors = tf.reduce_mean((model(rows) - labels) ** 2, axis=0)
                loss = tf.add_n([errors[column] * 0.1 ** rank for rank, column in enumerate(tasks.values())])
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            return loss

        for step in range(20):
            if step == 12:
                tasks["price"] = tasks.pop("price")
            print(f"{float(train_step(x, y)):.3f}")
    """,
    "late label noise turns the one array of labels into float64": """
        def train_step(rows, labels):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(rows) - labels))
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            return loss

        smoothing = 0.0
        for step in range(20):
            if step >= 12:
                smoothing = 0.2 * np.cos(step / 20)
            print(f"{float(train_step(x, y * (1 - smoothing) + smoothing / 2)):.3f}")
    """,
    "a helper finds the phase by a marker file": """
        import pathlib

        marker = pathlib.Path("warmup.done")
        marker.unlink(missing_ok=True)

        def penalty_weight():
            return 0.5 if marker.exists() else 0.0

        for step in range(20):
            with tf.GradientTape() as tape:
                pred = model(x)
                loss = tf.reduce_mean((pred - y) ** 2) + penalty_weight() * tf.reduce_mean(pred ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
            if step == 11:
                marker.touch()
        marker.unlink()
    """,
    "a late batch has one row, and squeeze drops its axis": """
        for step in range(20):
            wanted = 1 if step == 13 else 8 + step % 3
            keep = np.arange(64) < wanted
            with tf.GradientTape() as tape:
                pred = tf.squeeze(tf.boolean_mask(model(x), keep))
                labels = tf.squeeze(tf.boolean_mask(y, keep))
                errors = (pred - labels) ** 2
                loss = tf.reduce_sum(errors) if errors.shape.rank == 1 else tf.reduce_mean(errors)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            print(f"{float(loss):.3f}")
    """,
    "a late batch has no positives, and Python's or supplies the divisor": """
        def train_step(rows, labels, positives):
            with tf.GradientTape() as tape:
                total = tf.reduce_sum((model(rows) - labels) ** 2)
                loss = total / (positives or 64.0)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileStep
            return loss

        counts = {step: 40.0 + step for step in range(20) if step not in (13, 17)}
        for step in range(20):
            print(f"{float(train_step(x, y, counts.get(step))):.3f}")
    """,
    "the kernels are given a constraint late": """
        for step in range(20):
            if step == 12:
                for layer in model.layers:
                    layer.kernel.constraint = keras.constraints.MaxNorm(0.5)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileUpdate
            print(f"{float(loss):.3f}")
    """,
    "the learning rate is a method that counts the restarts": """
        class Plan:
            def __init__(self):
                self.restarts = []

            def rate(self):
                return 0.05 * 0.1 ** len(self.restarts)

        plan = Plan()
        optimizer = keras.optimizers.SGD(learning_rate=plan.rate)
        for step in range(20):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))  # CompileUpdate
            print(f"{float(loss):.3f}")
            if step == 12:
                plan.restarts.append(step)
    """,
    "one of two heads leaves the loss, and its gradients are None": """
        inputs = keras.Input((4,))
        hidden = keras.layers.Dense(8, "tanh")(inputs)
        model = keras.Model(inputs, [keras.layers.Dense(2)(hidden), keras.layers.Dense(4)(hidden)])
        for step in range(20):
            with tf.GradientTape() as tape:
                pred, rebuilt = model(x)  # CompileModel
                loss = tf.reduce_mean((pred - y) ** 2)
                if step < 12:
                    loss += tf.reduce_mean((rebuilt - x) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients([(g, v) for g, v in zip(grads, model.trainable_variables) if g is not None])
            print(f"{float(loss):.3f}")
    """,
    "the loss reads the mask of the output, and late batches are padded": """
        layers = [keras.layers.Embedding(10, 4, mask_zero=True), keras.layers.Dense(2)]
        model = keras.Sequential([keras.Input((5,), dtype="int32"), *layers])
        tokens = rng.integers(1, 10, (20, 16, 5)).astype("int32")
        tokens[12:, :, 3:] = 0
        tags = rng.random((10, 2), dtype="float32")
        mse = keras.losses.MeanSquaredError()
        for batch in tokens:
            with tf.GradientTape() as tape:
                pred = model(batch)  # CompileModel
                loss = mse(tags[batch], pred)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))
            print(f"{float(loss):.3f}")
    """,
    "a teacher with a normalization layer loads another checkpoint": """
        def make_teacher(rows):
            norm = keras.layers.Normalization()
            norm.adapt(rows)
            return keras.Sequential([keras.Input((4,)), norm, keras.layers.Dense(2)])

        make_teacher(3 * x + 1).save_weights("second_teacher.weights.h5")
        teacher_model = make_teacher(x)
        for step in range(20):
            if step == 12:
                teacher_model.load_weights("second_teacher.weights.h5")
            wanted = teacher_model(x)  # CompileModel
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - wanted) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))
            print(f"{float(loss):.3f}")
    """,
    "single variables are frozen, and drop out of the blend": """
        optimizer.build(model.trainable_variables)
        for step in range(20):
            if step == 12:
                for network in (model, target):
                    for variable in network.layers[0].weights:
                        variable.trainable = False
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))
            for old, new in zip(target.trainable_variables, model.trainable_variables):
                old.assign(0.9 * old + 0.1 * new)  # CompileWeightCopy
            print(f"{float(loss):.3f}")
    """,
    "both networks get a new head in place": """
        optimizer = keras.optimizers.SGD(0.05)
        for step in range(20):
            if step == 12:
                for network in (model, target):
                    network.pop()
                    network.add(keras.layers.Dense(2))
                optimizer = keras.optimizers.SGD(0.05)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y - 0.1 * target(x)) ** 2)
            grads = tape.gradient(loss, model.trainable_variables)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))
            target.set_weights(model.get_weights())  # CompileWeightCopy
            print(f"{float(loss):.3f}")
    """,
    "a prediction that Keras runs eagerly follows a late change of scale": """
        scale = keras.layers.Rescaling(1.0)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2), scale])
        settings = {"loss": "mse", "run_eagerly": True}
        model.compile(optimizer, **settings)
        for step in range(20):
            if step >= 12:
                scale.scale *= 0.8
            values = model.predict(x[step : step + 1], verbose=0)  # PredictInGraph
            model.train_on_batch(x, y)
            print(f"{values.sum():.3f}")
    """,
    "a late empty selection makes predict raise, and the round is skipped": """
        model.compile(optimizer, "mse")
        ready = np.ones((20, 4), bool)
        ready[[13, 16]] = False
        for step in range(20):
            rows = x[:4][ready[step]]
            try:
                values = model.predict(rows, verbose=0)  # PredictInGraph
            except Exception:
                print("nothing to score")
                continue
            model.train_on_batch(x, y)
            print(f"{values.sum():.3f}")
    """,
    "a subclass's fit shrinks the weights after a warm-up": """
        class Shrinking(keras.Sequential):
            def fit(self, *args, **kwargs):
                history = super().fit(*args, **kwargs)
                if int(self.optimizer.iterations) > 12:
                    self.set_weights([0.9 * weight for weight in self.get_weights()])
                return history

        def build(kind=Shrinking):
            return kind([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])

        model = build()
        model.compile(optimizer, "mse")
        for step in range(20):
            model.fit(x[:16], y[:16], shuffle=False, verbose=0)  # FitOnBatch
        print(f"{float(tf.reduce_mean(model(x))):.3f}")
    """,
    "a late report compiles with another loss, which the loop's compile undoes": """
        optimizer = keras.optimizers.SGD(0.05)

        def absolute_error(network):
            network.compile(network.optimizer, "mae")
            return float(network.test_on_batch(x, y))

        for step in range(20):
            if step % 4 == 0:
                model.compile(optimizer, "mse")  # CompileOnce
            model.train_on_batch(x, y)
            if step == 15:
                print(f"{absolute_error(model):.3f}")
    """,
    "compile picks up a regularizer that was strengthened": """
        optimizer = keras.optimizers.SGD(0.05)
        decay = keras.regularizers.L2(0.001)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, kernel_regularizer=decay)])
        for phase in range(5):
            if phase == 3:
                model.layers[0].kernel_regularizer.l2 = 0.5
            model.compile(optimizer, "mse")  # CompileOnce
            for step in range(4):
                model.train_on_batch(x, y)
        print(f"{float(tf.reduce_mean(model(x))):.3f}")
    """,
    "a built-in loss ignores a class, which is common in one half of the rows": """
        labels = (y[:, 0] > 0.5).astype("int32")
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1))
        checked = labels.copy()
        for step in range(20):
            model.train_on_batch(x, labels)
            if step == 12:
                checked[:30] = -1
                checked[30:32] = 1 - np.argmax(model(x[30:32]), axis=1)
            if step % 2 == 0:
                score = model.evaluate(x, checked, verbose=0)  # SetEvaluationBatch
                print(f"{score:.3f}")
    """,
    "a late evaluation is unpacked as a list": """
        model.compile(optimizer, "mse", metrics=["mae"])  # RemoveMetric
        for step in range(20):
            model.fit(x, y, batch_size=64, shuffle=False, verbose=0)
            if step >= 12 and step % 4 == 0:
                loss, *_ = model.evaluate(x, y, verbose=0)
                print(f"{loss:.3f}")
    """,
}

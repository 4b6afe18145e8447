"""Have a fit keep what its model's frozen layers make of each example.

Features that were worked out ahead would need another model and other data, which callbacks and checkpoints would see.
A table inside the step leaves those alone, and an example that has changed is simply not found in it.
"""

from __future__ import annotations

import libcst as cst

from tfscope.analyzers.rules import edits
from tfscope.assumptions import frozen_layers
from tfscope.editing.editor import Editor, Obstacle, shown
from tfscope.editing.guards import Guard
from tfscope.editing.keras_calls import put_under

FROZEN_ONCE = Guard(
    "frozen_once",
    '''
    @contextlib.contextmanager
    def NAME(model):
        """Keep what the model's frozen first layers make of each example, so that later epochs skip them."""

        def remembering(step, cut, training):
            Model = next(each for each in type(model).__mro__ if each.__name__ == "Model")
            [inputs], [outputs] = model.inputs, model.outputs
            front, head = Model(inputs, cut, name="frozen"), Model(cut, outputs, name="head")
            traced = tf.function(lambda x: front(x, training=training))
            graph = traced.get_concrete_function(tf.TensorSpec(inputs.shape, inputs.dtype)).graph
            draws = any(op.op_def.is_stateful and op.type != "ReadVariableOp" for op in graph.get_operations())
            has_more = len(front.losses) > 0 or getattr(cut, "_keras_mask", None) is not None
            if draws or has_more or model.jit_compile or cut.dtype != "float32" or not front.weights:
                return step
            width = math.prod(cut.shape[1:])
            kept = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [math.nan] * width)

            def call(x, *args, **kwargs):
                keys = tf.bitcast(tf.fingerprint(x), tf.int64)
                known = kept.lookup(keys)

                def work_out():
                    found = tf.reshape(front(x, training=training), (-1, width))
                    room = tf.maximum(MEGABYTES * 10**6 // (4 * width) - kept.size(), 0)
                    kept.insert(keys[:room], found[:room])
                    return found

                found = tf.cond(tf.reduce_any(tf.math.is_nan(known)), work_out, lambda: known)
                return head(tf.reshape(found, (-1, *cut.shape[1:])), training=training)

            def quick_step(data):
                if front.trainable_weights or not tf.is_tensor(data[0] if isinstance(data, tuple) else data):
                    return step(data)
                model.call = call
                try:
                    return step(data)
                finally:
                    del model.call

            return quick_step

        train, test = model.train_step, model.test_step
        later = [each for each in model.layers if each.trainable_weights or "Dropout" in type(each).__name__]
        for node in list(later[0]._inbound_nodes if later else ()):
            with contextlib.suppress(AttributeError, TypeError, ValueError):  # the model cannot be split there
                [cut] = tf.nest.flatten(node.input_tensors)
                model.train_step, model.test_step = remembering(train, cut, True), remembering(test, cut, False)
                break
        model.train_function = model.test_function = None
        try:
            yield
        finally:
            model.train_step, model.test_step = train, test
            model.train_function = model.test_function = None
    ''',
    imports=("contextlib", "math"),
)


def run_frozen_once(edit: edits.RunFrozenOnce, editor: Editor) -> None:
    owner = getattr(editor.call(edit.place, "fit").func, "value", None)
    model = isinstance(owner, cst.CSTNode) and editor.file(edit.place).module.code_for_node(owner)
    if not model or "(" in model:
        raise Obstacle(f"the model of the fit at {shown(edit.place)} has no name")
    editor.rely_on(editor.judge.of_call(edit.place, frozen_layers.features_may_be_kept))
    put_under(edit.place, f"{editor.define(edit.place, FROZEN_ONCE, MEGABYTES=edit.megabytes)}({model})", editor)
    editor.guard = "The diff runs the layers again for an example that it has not seen, and if they draw at random."

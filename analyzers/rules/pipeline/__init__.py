"""The stages of a tf.data pipeline: their order, their parallelism and their iterators."""

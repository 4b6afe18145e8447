"""A TensorFlow 1 loop that adds an op to its graph in every step."""

import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
weights = tf.Variable(tf.ones((8, 1)))
loss = tf.reduce_mean(tf.square(tf.ones((4, 8)) @ weights))
train = tf.train.GradientDescentOptimizer(0.01).minimize(loss)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(60):
        session.run([train, loss * 2])

"""A Session's graph gains ops in the loop. Create them once, before it.

`Session.run` has to take in the changed graph each time, so every step is slower than the last.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import AtStake
from tfscope.analyzers.symptoms.compiling import GrowingGraph
from tfscope.analyzers.symptoms.wording import at


def advise(growth: GrowingGraph) -> Advice:
    return Advice(
        fix=(
            f"Create the op{at(growth.where)} once, before the loop, and feed what changes through a placeholder. "
            "Calling finalize() on the graph makes any later addition an error."
        ),
        effect=AtStake(growth.cost_s),
        gist="extending a graph that grows",
    )


RULE = Rule(
    id="ops-once",
    title="A graph that keeps growing",
    why=__doc__,
    symptoms=(GrowingGraph,),
    priority=Priority.GENERAL,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="""
            with tf.Graph().as_default() as graph:
                rate, weight = tf.Variable(0.0, trainable=False), tf.Variable(1.0)
                train = tf.compat.v1.train.GradientDescentOptimizer(rate).minimize(weight**2)
                session = tf.compat.v1.Session()
                session.run(tf.compat.v1.global_variables_initializer())
        """,
        before="""
            with graph.as_default():
                for step in range(100):
                    session.run(rate.assign(0.01 / (1 + step)))
                    session.run(train)
            result = session.run(weight)
        """,
        after="""
            with graph.as_default():
                new_rate = tf.compat.v1.placeholder(tf.float32)
                set_rate = rate.assign(new_rate)
                for step in range(100):
                    session.run(set_rate, {new_rate: 0.01 / (1 + step)})
                    session.run(train)
            result = session.run(weight)
        """,
    ),
)

"""A Session is opened again and again for one graph. Keep one open.

Each new Session optimises the graph again, and its variables have to be saved and restored in between.
"""

from __future__ import annotations

from tfscope.analyzers.rules import Advice, Example, Priority, Rule
from tfscope.analyzers.rules.blockers import OTHER_BACKEND
from tfscope.analyzers.simulator import Effect
from tfscope.analyzers.symptoms.compiling import RepeatedSetup
from tfscope.analyzers.timeline import Seconds


def _saving_and_restoring(setup: RepeatedSetup) -> Seconds:
    work = setup.work
    ids = {note.site for note in work.retraces if note.cause == "new_session"}
    lines = {(site.file, site.line) for site in work.sites.values() if site.id in ids or site.name == "checkpoint"}
    io = setup.job.seconds_in("io")
    return {blame: seconds for blame, seconds in io.items() if (blame.where.file, blame.where.line) in lines}


def advise(setup: RepeatedSetup) -> Advice | None:
    if setup.retrace.cause != "new_session":
        return None
    return Advice(
        fix=(
            "Open one Session before the loop and keep it, so that its variables need no saving and restoring "
            "in between."
        ),
        effect=Effect({**setup.only_once().removed, **_saving_and_restoring(setup)}),
        gist="opening new Sessions",
    )


RULE = Rule(
    id="session-once",
    title="A new Session for each round",
    why=__doc__,
    symptoms=(RepeatedSetup,),
    priority=Priority.STRUCTURE,
    results="identical",
    blockers=(OTHER_BACKEND,),
    advise=advise,
    example=Example(
        setup="""
            with tf.Graph().as_default() as graph:
                weights = [tf.Variable(np.eye(32, dtype="float32")) for _ in range(10)]
                hidden = tf.constant(x[:32])
                for layer in weights:
                    hidden = tf.tanh(hidden @ layer)
                train = tf.compat.v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(hidden**2))
                start, saver = tf.compat.v1.global_variables_initializer(), tf.compat.v1.train.Saver()
            with tf.compat.v1.Session(graph=graph) as session:
                session.run(start)
                saver.save(session, "./saved", write_meta_graph=False)
        """,
        before="""
            for _ in range(25):
                with tf.compat.v1.Session(graph=graph) as session:
                    saver.restore(session, "./saved")
                    result = session.run([weights[0], train])[0]
                    saver.save(session, "./saved", write_meta_graph=False)
        """,
        after="""
            with tf.compat.v1.Session(graph=graph) as session:
                saver.restore(session, "./saved")
                for _ in range(25):
                    result = session.run([weights[0], train])[0]
        """,
    ),
)

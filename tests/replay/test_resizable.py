import tensorflow as tf

from tfp_dprl.replay.resizable import Resizable


def test_a_later_assignment_does_not_decide_the_length_that_a_graph_reads():
    rows = Resizable(tf.int32)
    rows.assign([4, 5, 6])

    @tf.function(autograph=False)
    def take():
        # Grappler skips very small graphs, and works out shapes only where they can be folded.
        count = tf.cond(rows.length == 0, lambda: -1, lambda: tf.size(rows.read()))
        rows.assign(tf.zeros([0], tf.int32))
        return count

    assert [int(take()), int(take())] == [3, -1]

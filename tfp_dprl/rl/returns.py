"""How large rewards and returns are, estimated so that one or two wild values cannot matter."""

from typing import Any

import tensorflow as tf

from tfp_dprl.rl.frames import Frames
from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.transitions import Transition

_SIGHTINGS = 3  # A size is believed once it has been reached this often.
_FEW = 8  # One sighting is asked for among so many values, and one more among twice as many.
_KEPT = 32  # Distinct values; spare ones stand in as the counts of a replay sample fade.
_FORGOTTEN = 1e-4  # A value whose count has faded below this gives up its place.
_LONGEST_EPISODE = 1000  # Steps after which an endless episode counts as starting again.

# A prior worth only what the agent has spent would never make it worth spending that again. So
# costs count this many times, unless a few of the best rewards would repay them.
_COST_FACTOR = 3.0
_REPAYING_REWARDS = 4.0
_STEEPNESS = 4.0  # Beyond that they soon count in full, lest a first small reward end a search.
_FREE_SHARE = 0.05  # Of steps. With fewer, costs are the price of staying too, and count for less.
_PAID_SHARE = 0.03  # Of steps. With so many rewarded, the search is over and costs count for half.
_NEXT_TO_NOTHING = 0.01  # Of the largest cost. A continuous action is seldom exactly at rest.


class Extreme(tf.Module):
    """The third largest of the values seen, or 0. While they are few, the largest or second."""

    def __init__(self) -> None:
        super().__init__()
        self.values = tf.Variable(tf.zeros([_KEPT]), trainable=False)
        self.counts = tf.Variable(tf.zeros([_KEPT]), trainable=False)
        self.total = tf.Variable(0.0, trainable=False)

    def add(self, values: tf.Tensor, counts: tf.Tensor, keep: tf.Tensor | float = 1.0) -> None:
        """Sees each value `counts` times, after multiplying the earlier counts by `keep`."""
        values = tf.where(counts > 0, tf.nn.relu(values), 0.0)
        earlier = tf.where(keep * self.counts > _FORGOTTEN, self.values, 0.0)
        distinct, index = tf.unique(tf.concat([earlier, values], 0))
        both = tf.concat([keep * self.counts, counts], 0)
        sums = tf.math.unsorted_segment_sum(both, index, tf.size(distinct) + _KEPT)
        top, where = tf.math.top_k(tf.pad(distinct, [[0, _KEPT]]), _KEPT)
        self.values.assign(top)
        self.counts.assign(tf.gather(sums, where))
        self.total.assign(keep * self.total + tf.reduce_sum(counts))

    def value(self) -> tf.Tensor:
        needed = tf.minimum(float(_SIGHTINGS), 1 + self.total // _FEW) - 0.5
        rank = tf.reduce_sum(tf.cast(tf.cumsum(self.counts) < needed, tf.int32))
        return self.values[tf.minimum(rank, _KEPT - 1)]

    def is_settled(self) -> tf.Tensor:
        """Whether enough values were seen that `value` is the third largest."""
        return self.total >= _FEW * (_SIGHTINGS - 1)

    def least_positive(self) -> tf.Tensor:
        """Of the values kept; 0 if there is none."""
        return self.values[tf.maximum(tf.math.count_nonzero(self.values) - 1, 0)]


class ReturnScale(tf.Module):
    """Follows the extremes of rewards, and of episodes' discounted returns.

    All that it gives is proportional to the rewards, so their unit does not matter.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.rewards, self.penalties, self.gains, self.costs = (Extreme() for _ in range(4))
        self.lasting = Extreme()  # Rewards that did not end their episode, and so can add up.
        self.running = Resizable(tf.float32, [2])  # Each environment's return so far, and age.
        self.streaks = Resizable(tf.float32, [2])  # Its faded sum of rewards, and that sum's peak.
        self.free = tf.Variable(0.0, trainable=False)  # How many steps cost next to nothing.
        self.silent = tf.Variable(0.0, trainable=False)  # How many had a reward of exactly 0.
        self.paid = tf.Variable(0.0, trainable=False)  # How many had a reward above 0.
        self.sums = tf.Variable([0.0, 0.0], dtype=tf.float64, trainable=False)

    def largest_reward(self) -> tf.Tensor:
        """In size. Rewards seen only once or twice decide it where all others are 0."""
        both = (self.rewards, self.penalties)
        believed = tf.reduce_max([extreme.value() for extreme in both])
        rare = tf.stack([extreme.least_positive() for extreme in both])
        rare = tf.where(tf.reduce_all(rare > 0), tf.reduce_min(rare), tf.reduce_max(rare))
        return tf.where(believed > 0, believed, rare)

    def value(self) -> tf.Tensor:
        """The size of a good return; 1 until a reward other than 0 has been seen."""
        reward, largest = self.rewards.value(), self.largest_reward()
        cost = self.costs.value() * self._avoidable()
        unrepaid = _COST_FACTOR * tf.minimum(cost, _STEEPNESS * (cost - _REPAYING_REWARDS * reward))
        scale = tf.maximum(self.gains.value(), reward) + self._unpaid() * tf.nn.relu(unrepaid)
        return tf.where(scale > 0, scale, tf.where(largest > 0, largest, 1.0))

    def graded(self) -> tf.Tensor:
        """Near 1 where costs differ from step to step, as those of a distance do.

        Such costs guide the agent as plentiful rewards do. A fixed price for a step does not, nor
        does one that idling avoids while rewards are rare.
        """
        costs = self.penalties
        varied = tf.math.divide_no_nan(costs.total - tf.reduce_sum(costs.counts), costs.total)
        return tf.nn.relu(varied) ** 3 * (1 - self._avoidable() * self._unpaid())

    def _avoidable(self) -> tf.Tensor:
        return tf.minimum(tf.math.divide_no_nan(self.free, _FREE_SHARE * self.rewards.total), 1.0)

    def _unpaid(self) -> tf.Tensor:
        return 1 / (1 + (self.paid_share() / _PAID_SHARE) ** 2)

    def paid_share(self) -> tf.Tensor:
        """The share of steps that were rewarded."""
        return tf.math.divide_no_nan(self.paid, self.rewards.total)

    def silence(self) -> tf.Tensor:
        """The share of steps that brought neither a reward nor a cost."""
        return tf.math.divide_no_nan(self.silent, self.rewards.total)

    def observe_frames(self, frames: Frames) -> None:
        """Takes the next frames of each environment."""
        acted = tf.cast(frames.acted, tf.float32)
        self._observe_rewards(
            *(tf.reshape(x, [-1]) for x in (frames.reward, frames.discount, acted))
        )
        count, length = tf.unstack(tf.shape(acted))
        self.running.grow(count)
        so_far, age = tf.unstack(self.running.read(), 2, 1)

        # Each environment's row is cut into episodes. A last, empty frame finds the open one.
        ends = tf.pad(tf.cast(frames.ends_episode, tf.int32), [[0, 0], [0, 1]])
        rewards, acted = (tf.pad(x, [[0, 0], [0, 1]]) for x in (frames.reward, acted))
        within = tf.cumsum(ends, 1, exclusive=True)
        episode, slots = within + (length + 1) * tf.range(count)[:, None], count * (length + 1)
        steps = tf.cumsum(acted, 1, exclusive=True)
        steps -= tf.gather(tf.math.unsorted_segment_min(steps, episode, slots), episode)
        steps += tf.where(within == 0, age[:, None], 0.0)
        sums = tf.math.unsorted_segment_sum(rewards * self.gamma**steps, episode, slots)
        returns = tf.gather(sums, episode) + tf.where(within == 0, so_far[:, None], 0.0)

        is_long = steps[:, -1:] >= _LONGEST_EPISODE
        is_over = tf.concat([frames.ends_episode, is_long], 1)
        # Values bootstrap through a time limit, so such an episode counts as repeated for ever.
        goes_on = tf.pad(frames.discount, [[0, 0], [0, 1]], constant_values=1.0)
        counted = 1 - goes_on * self.gamma ** (steps + acted)
        totals = tf.where(counted > 0, returns / counted, returns)[is_over]
        self._observe_returns(totals, -totals, 1.0)
        # A stretch of believed rewards is no wild value, so one sighting of it is enough.
        believed = tf.where(self.rewards.is_settled(), self.rewards.value(), 0.0)
        peaks = self._peaks(tf.minimum(rewards, believed), acted, is_over)
        self.gains.add(peaks, _SIGHTINGS * tf.ones_like(peaks))
        self.running.assign(tf.where(is_long, 0.0, tf.stack([returns[:, -1], steps[:, -1]], 1)))

    def _peaks(self, rewards: tf.Tensor, acted: tf.Tensor, is_over: tf.Tensor) -> tf.Tensor:
        """For each episode that is over, its best stretch of rewards, faded by gamma a step.

        That is about the value of its best state. Seen from the start, a distant reward looks
        small, and a prior of that size would steer the agent away from it.
        """
        self.streaks.grow(tf.shape(rewards)[0])

        def step(state: tuple[tf.Tensor, ...], frame: tuple[tf.Tensor, ...]) -> tuple[Any, ...]:
            (total, peak, _), (reward, fade, goes_on) = state, frame
            total = tf.nn.relu(fade * total + reward)
            peak = tf.maximum(peak, total)
            return goes_on * total, goes_on * peak, peak

        total, peak = tf.unstack(self.streaks.read(), 2, 1)
        frames = rewards, self.gamma**acted, 1 - tf.cast(is_over, tf.float32)
        total, peak, peaks = tf.scan(step, tuple(map(tf.transpose, frames)), (total, peak, peak))
        self.streaks.assign(tf.stack([total[-1], peak[-1]], 1))
        return tf.transpose(peaks)[is_over]

    def observe_sample(self, batch: Transition, counts: tf.Tensor, keep: tf.Tensor | float) -> None:
        """Takes transitions in no order. A return is then the mean reward times the horizon."""
        self._observe_rewards(batch.reward, batch.discount, counts, keep)
        largest = self.largest_reward()
        rewards = tf.clip_by_value(batch.reward, -largest, largest)
        added = tf.linalg.matvec([rewards, 1 - self.gamma * batch.discount], counts)
        sums = self.sums.assign(tf.cast(keep, tf.float64) * self.sums + tf.cast(added, tf.float64))
        typical = tf.cast(sums[0] / tf.maximum(sums[1], 1.0), tf.float32)
        self._observe_returns(typical[None], -typical[None], float(_SIGHTINGS))

    def _observe_rewards(
        self,
        rewards: tf.Tensor,
        discounts: tf.Tensor,
        counts: tf.Tensor,
        keep: tf.Tensor | float = 1.0,
    ) -> None:
        self.rewards.add(rewards, counts, keep)
        self.lasting.add(tf.where(discounts > 0, rewards, 0.0), counts, keep)
        self.penalties.add(-rewards, counts, keep)
        is_free = rewards >= -_NEXT_TO_NOTHING * self.penalties.value()
        kinds = (self.free, is_free), (self.silent, rewards == 0), (self.paid, rewards > 0)
        for steps, is_one in kinds:
            steps.assign(keep * steps + tf.reduce_sum(tf.where(is_one, counts, 0.0)))

    def _observe_returns(self, gains: tf.Tensor, costs: tf.Tensor, count: float) -> None:
        self.gains.add(gains, count * tf.ones_like(gains))
        self.costs.add(costs, count * tf.ones_like(costs))

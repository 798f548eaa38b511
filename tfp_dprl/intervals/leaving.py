"""The chance that a policy goes where the data have never been, and what may come of that.

The model's prior takes an untried action for one more like those tried. But a policy may stay among
such actions, and nothing bounds a reward that was never seen. So for the share that leaves the
data, the return is Cauchy, on the scale of the rewards' range over the horizon.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from tfp_dprl import _constants as constants
from tfp_dprl.intervals.model import Model, Values


class Leaving(NamedTuple):
    """What the prior's share adds to a policy's values.

    Attributes:
      errors: `[functions, draws]`, to add to those of the `Values`.
      share: From the starts.
    """

    errors: np.ndarray
    share: float

    @classmethod
    def of(cls, model: Model, policy: Any, values: Values, starts: np.ndarray | None) -> "Leaving":
        """`starts` has the basis at each start and the policy's action there.

        With None, the values are those of the steps after an action, from any state of the data.
        """
        rows, chosen = model.rows, model.basis.gated(model.at_states, policy)

        def at(functions: np.ndarray) -> np.ndarray:
            """The odds of leaving at each pair, and those times draws of where it leads."""
            unknown = functions @ values.unknown
            odds = np.minimum(np.mean(unknown**2, 1, keepdims=True), 1) ** constants.LEAVING_POWER
            return np.concatenate([odds, odds * unknown], 1)

        sums = values.sum_ahead(at(chosen))
        if starts is not None:
            sums[len(model.basis.pairs)] += at(starts).mean(0)  # That of the constant function.
        odds, places = np.split((chosen if starts is None else starts).mean(0) @ sums, [1])
        # Cauchy's quantiles, in the order of those draws: two policies that go the same way agree.
        beyond = stats.cauchy.ppf((stats.rankdata(places) - 0.5) / len(places))
        horizon = 1 / (1 - np.average(rows.discount, weights=rows.weight))
        scale = max(horizon * np.ptp(rows.reward), values.spread) / (1 + abs(odds[0]))
        return cls(sums[:, :1] * scale * beyond, float(1 - 1 / (1 + abs(odds[0]))))

"""The suite's tasks that Gymnasium lacks.

From the repository's root they have names such as `gym:benchmarks.suite.tasks:Sea-v0,view=half`.
Where a reward is restated, noisy or spoilt, `info["plain_reward"]` is the one to score.
"""

import gymnasium

_ENTRY_POINTS = {
    "Sea": "tabular:Sea",
    "River": "tabular:River",
    "Prices": "tabular:Prices",
    "Family": "families:Member",
    "Inventory": "inventory:Inventory",
    "Reach": "control:Reach",
    "Hover": "control:Hover",
    "Swingup": "control:Swingup",
    "Hidden": "partial:hidden",
    "TMaze": "partial:TMaze",
    "CuedSea": "partial:CuedSea",
    "Digits": "adapters:Digits",
    "MinAtar": "adapters:MinAtar",
    "Bsuite": "adapters:Bsuite",
    "Grid": "adapters:grid",
    "Control": "adapters:control",
}
for _name, _entry in _ENTRY_POINTS.items():
    _most_steps = 2500 if _name == "MinAtar" else None
    gymnasium.register(f"{_name}-v0", f"{__name__}.{_entry}", max_episode_steps=_most_steps)

"""Every number that changes how the agents learn and is not a setting.

Code reads them as `constants.NAME`, so the suite's `--constant` can set any for an ablation.
"""

# Inputs.
INPUT_CLIP = 5.0  # In ranges: a wild value looks new, and cannot swamp the other entries.
TAIL_QUANTILE = 0.85  # Noise is scaled as if its tails were as long as this quantile of all tails.
FINE_SCALE = 1.0  # 1 scales a network's input by its usual deviation, and 0 by its range.
NOISE_WEIGHT = 0.2  # In the counts, of white noise beside other entries.
LASSO = 1.0  # In standard errors, the evidence that an entry which is new at every step needs.

# Memory.
TRACE_RATES = 1.0, 1.0, 0.5, 1 / 8, 1 / 48, 0.0  # How far each stage moves to the one before it.
CHANNELS = 32  # The most that a leaf of the observation has.
HISTORY_GAIN = 0.1  # Of the history in a network's input, beside the observation.
HISTORY_WEIGHT = 0.04  # Likewise in the counts.
HISTORY_LASSO = 0.5  # The history's share of `LASSO`,
CUE_FLOOR = 0.08  # which leaves its strongest entry weights of this root mean square.
WINDOW = 64  # Steps through which a recurrent torso's gradient flows,
WINDOWS = 8  # and how many such sequences make a gradient step.

# Continuous actions.
ACTION_DETAIL = 0.15  # The gain on what one parabola over an entry's range leaves out.
PART_GAIN = 0.4  # On the advantages of an action's parts, in all. Their errors add up in its value.
ACTION_NOISE = 0.15  # The deviation of exploring's white noise, in an entry's range,
EARLY_NOISE = 0.35  # and so much more while every step is new.
ACTION_SHIFT = 0.4  # The most that exploring shifts an entry, in bins.

# Rewards.
SIGHTINGS = 3  # A reward beyond all others is believed once it has been reached this often.
REWARD_LIMIT = 100.0  # Until then it may exceed them by so many returns x its leverage squared.

# Targets.
SEQUENCE = 8  # Steps in a sampled sequence, and so gradient steps on one set of targets.
TRACE = 0.9  # Lambda.
TRACE_CUT = 0.05  # The shortfall, in the network's units, at which a trace falls by 1 / e.
DOUBLE = 0.5  # With several parts, the share of a backup whose action the greedy network picks.
ACTION_GAP = 0.9  # Of advantage learning, at a long horizon.
GAP_NOISE = 0.3  # The gap has halved when this share of the targets' variance cannot be fitted.
FACTORED_ACTION_GAP = 0.5  # With several parts, lowering one choice raises the others.

# Fitting.
SCALE_RATE = 0.006  # For each gradient step, of PopArt and of the rewards' deviation.
AVERAGE_WINDOW = 0.05  # The greedy policy's parameters are a mean over this share of all steps.
IMPORTANCE = 0.5  # The power of the weights that undo prioritised sampling.
EARLY_STEPS = 64.0  # The default `min_steps` starts here,
EARLY_ROWS = 2000.0  # and has halved with this many rows.
EARLY_REPEATS = 32.0  # Steps on a replay sample, times its share of the buffer; from 1 to 8.
RECENT_ROWS = 64  # The fewest rows that count as new.
UPDATE_SHARE = 0.005  # An update waits until the data have grown by this share, or 1,000 rows.

# Pseudo-counts.
FEATURES = 256  # Random ReLUs.
FEATURE_GAIN = 3.0  # Of an input whose range is 1, against their biases.
RIDGE = 0.01  # The count of what has never been seen.
PROBES = 8  # Random directions that estimate a leverage, and DP-DQN's draws to explore with.

# Deviations.
DRAW_ROWS = 512  # The most rows that get random weights; a sample stands for more.
UNSEEN_SPREAD = 2.0  # Of a value of which nothing is known, in deviations of values or rewards.
DAMPING = 1.0  # Deviations shrink by this much times the leverage of recent steps.

# The prior's share.
WIDEST_MASS_GAP = 0.3  # The action gap takes the mass ahead at most this far below 0.
SHARE_POWER = 4.0  # The odds on the prior are (its count / the data's count) to this power.
RAREST_ROWS = 10  # The prior's count follows that of this rarest row,
RARE_COUNT = 0.8  # times this.

# Optimistic episodes.
FRONTIER_GAIN = 6.0  # Their odds are this times those of the prior at the least known pair,
FRONTIER_POWER = 3.0  # to this power.
FRONTIER_RATE = 0.3  # For each batch, of the running leverage of the least known pairs.
NEW_LEVERAGE = 3.0  # An episode has found something if it takes a pair of this leverage.
YIELD_RATE = 0.1  # For each episode, of the running shares of episodes that do.
PLAIN_YIELD = 0.5  # How much the finds of plain episodes count against optimistic ones.
MASS_FITS = 8.0  # The mass ahead is fitted on this times their chance of all batches, or 1 / this.
PATIENCE = 60.0  # Episodes, times the concentration, after which fruitless ones have halved.

# Episodic counts.
TRAIL = 64  # Steps that are remembered: a longer loop is broken only by learning.
SAME_PAIR = 0.05  # The squared relative distance within which two pairs are the same.
REPEAT_POWER = 4.0  # A pair loses (the trail's share of its count) to this power, in prices,
PLAIN_DOUBT = 2.0  # or in a plain episode, in so many deviations of the values.

# Logs.
CONSERVATISM = 0.003  # The weight that draws every action's value below that of the logged one,
LOG_MARGIN = 2.0  # by so many deviations of the values.
LOG_TARGET_RATE = 0.1  # No new data will correct values that feed on themselves at a log's edge.
CONFOUNDER_LEVEL = 1e-4  # The p-value below which an input is taken to bear on the logged actions.
CAUTION = 2.0  # The lower quantile for `fit` and `max_loss`, in deviations below the mean.
CAUTIOUS_STEPS = 1500  # Gradient steps in which the network takes up those quantiles.

# SMC-DQN, with the guide.
NOISE_PRIOR_ROWS = 2.0  # An action's noise is drawn towards that of all, as if by so many rows.
SHARPEST = 1e3  # The most that the prior's deviation may be, over the noise's.
LEAPFROG_STEPS = 1.0  # Times the fourth root of the dimension, which keeps HMC's acceptance high.

# SMC-DQN, without it.
LEAST_NOISE = 0.2  # In the network's units: with less, its own error would need many stages.
NOISE_RATE = 0.2  # Each estimate of the noise is from a few hundred rows.

# The posterior over values.
CENTRES = 1024  # The most pairs on which kernels are centred. Of more pairs, half so many.
WAVES = 256  # Random Fourier features in a draw from the prior.
LENGTH = 2.0  # Of the kernel, in root mean square distances between states.
ROUGH = 0.1  # The share of the kernel that is exponential. The rest is Gaussian.
SHARED = 0.5  # The prior's correlation between the values of two actions in one state.
PRIOR_SPREAD = 1.0  # The prior's values vary by at least so many deviations of the targets.
PRIOR_WIDENING = 2.0  # And by at least this times what the evidence favours.
FIT_WIDENING = 1.5  # The fit shrinks as if it were this, which does less for a lucky action.
MISSED = 0.1  # Where the kernels miss this share of the prior, the network's detail counts in full.
POOLED_ROWS = 3.0  # A pair's noise is drawn towards that of its action, as if by so many rows.
LEAVING_POWER = 3.0  # A policy leaves the log at odds of the variance left at a pair to this power.
POSTERIOR_ROWS = 16_384  # The most that an agent reads; a sample stands for more,
RARE_POSTERIOR_ROWS = 0.2  # of which this share is drawn by leverage.
KEPT_LEAD = 0.1  # In the draws' mean, the greedy action keeps this share of its lead at least.

"""Transitions, their store, and the base measures that priors put over them."""

from tfp_dprl.learning.states import BoxStates, OneHotStates, SeenStates, SpecStates
from tfp_dprl.replay.store import TransitionStore
from tfp_dprl.replay.transitions import Transition

__all__ = ["BoxStates", "OneHotStates", "SeenStates", "SpecStates", "Transition", "TransitionStore"]

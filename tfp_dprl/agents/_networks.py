"""What an agent makes of its `q_network`, `hidden_sizes` and `torso`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfp_dprl.replay import images
from tfp_dprl.values.recurrent import RecurrentTorso, is_recurrent
from tfp_dprl.values.torsos import ConvTorso, Torso, UsersTorso


def resolved(
    q_network: Any,
    hidden_sizes: Sequence[int] | None,
    torso: Any,
    spec: Any,
    convolutional: bool,
    seed: tf.Tensor,
) -> tuple[Any, Sequence[int] | None, Torso | None]:
    """The same three. A recurrent `q_network` becomes the torso of a linear head."""
    if q_network is not None and hidden_sizes is not None:
        raise ValueError("Give q_network or hidden_sizes, not both.")
    if is_recurrent(q_network):
        if torso is not None:
            raise ValueError("A recurrent q_network takes the torso's place. Leave out torso=.")
        return None, (), RecurrentTorso(q_network, spec, seed)
    if is_recurrent(torso):
        torso = RecurrentTorso(torso, spec, seed)
    elif torso is not None:
        torso = UsersTorso(torso, spec)
    elif q_network is None and convolutional and any(images.find(spec)):
        torso = ConvTorso(spec, seed)
    return q_network, hidden_sizes, torso

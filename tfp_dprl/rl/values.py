"""Action values as a function of a member's parameters and raw observations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Network, Template
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl._loops import by_blocks
from tfp_dprl.rl.actions import Actions
from tfp_dprl.rl.inputs import InputScale
from tfp_dprl.rl.torsos import Torso
from tfp_dprl.rl.value_mlp import PlainMlp, ValueMlp

# States are near within this share of the data's radius, which is less than any two of a table.
_NEAR = 0.6

_BLOCK_ENTRIES = 2**20


class Embedded(NamedTuple):
    """A batch of observations, prepared once for all members."""

    inputs: Any  # For the network.
    vectors: inputs.Vectors
    allowed: tf.Tensor


class Member(NamedTuple):
    """The parts of `[members, parameters]`. A member's values depend on no other member.

    Attributes:
      offset: `[members, 1]`, the value for which the network gives 0.
      unit: `[members, 1]`, the value that 1 more stands for.
      gap: `[members, 1]`, the share by which its targets were lowered; see `targets.narrowed`.
      trained: The network's parameters.
      drawn: Random parameters that are never trained, for a subclass to read.
    """

    offset: tf.Tensor
    unit: tf.Tensor
    gap: tf.Tensor
    trained: tf.Tensor
    drawn: tf.Tensor

    def flat(self) -> tf.Tensor:
        return tf.concat(list(self), 1)


class ValueModel(tf.Module):
    """Joins a network to the actions and the scale of the inputs. It holds no member itself.

    A posterior whose members are more than a network overrides `num_drawn`, `outputs`, `exploit`
    and `explore`. Policies refer to this object, so it must hold nothing that grows with the data.

    Args:
      actions: The actions, and the spec of the network's input.
      q_network: The user's network, which sees raw observations; or None.
      hidden_sizes: Of the built-in network, which sees scaled vectors.
      torso: If given, either network sees its features instead.
      plain: Make the built-in network a plain MLP.

    Attributes:
      input_scale: Gives the vectors by which states are counted and compared. They never pass
        through the torso, so training it leaves every count as it was.
      num_inputs: Of the network, flattened.
      is_affine: Whether the network's last two tensors are the weights and bias of its output.
      block_rows: With a torso, how many observations to hold as floats at a time; otherwise None.
    """

    def __init__(
        self,
        actions: Actions,
        q_network: Any,
        hidden_sizes: Sequence[int],
        torso: Torso | None = None,
        *,
        plain: bool,
    ) -> None:
        super().__init__()
        self.actions, self.torso = actions, torso
        self.input_scale = InputScale(actions.input_spec, coarse=torso is not None)
        spec = actions.input_spec if torso is None else tf.TensorSpec([torso.size])
        self.num_inputs = inputs.vector_size(spec)
        self.network: Network = (
            (PlainMlp if plain else ValueMlp)(self.num_inputs, hidden_sizes, actions.count)
            if q_network is None
            else Template(q_network, spec)
        )
        if self.network.num_outputs != actions.count:
            raise ValueError(
                f"q_network has {self.network.num_outputs} outputs, but the action spec has "
                f"{actions.count} actions or choices. Give its last layer that many units."
            )
        entries = inputs.vector_size(actions.input_spec)
        self.block_rows = None if torso is None else max(_BLOCK_ENTRIES // entries, 1)
        self._is_built_in = q_network is None
        self.is_affine = self._is_built_in or _ends_in_affine_map(self.network, spec)

    @property
    def num_drawn(self) -> int:
        return 0

    @property
    def num_parameters(self) -> int:
        return 3 + self.network.num_parameters + self.num_drawn

    @property
    def suits_xla(self) -> bool:
        """Users' code may hold operations that XLA lacks, and its convolutions are slow."""
        return self._is_built_in and self.torso is None and not self.actions.has_mask

    def parts(self, members: tf.Tensor) -> Member:
        return Member(*tf.split(members, [1, 1, 1, self.network.num_parameters, self.num_drawn], 1))

    def vectors(self, observation: Any) -> inputs.Vectors:
        if isinstance(observation, OneHot) and not self.actions.has_mask:
            return self.input_scale(observation)
        return self.input_scale(self.actions.network_input(observation))

    def many_vectors(self, observation: Any) -> inputs.Vectors:
        """`vectors`, for a batch that may be too large to hold as floats."""
        if self.block_rows is None or isinstance(observation, OneHot):
            return self.vectors(observation)
        return by_blocks(
            lambda block: inputs.written_out(self.vectors(block)), observation, self.block_rows
        )

    def locate(self, observation: Any) -> tf.Tensor:
        """Vectors in which near states are less than 1 apart. Before a fit they are not finite."""
        vectors = inputs.written_out(self.many_vectors(observation))
        return vectors / (_NEAR * self.input_scale.radius)

    @property
    def shared(self) -> list[tf.Variable]:
        """The torso's variables."""
        return [] if self.torso is None else list(self.torso.tensors)

    def prepare(self, observation: Any) -> Embedded:
        """As `embed`, but with `inputs` that have still to go through `features`."""
        vectors = self.vectors(observation)
        takes_vectors = self._is_built_in and self.torso is None
        own = vectors if takes_vectors else self.actions.network_input(observation)
        return Embedded(own, vectors, self.actions.allowed(observation))

    def features(self, prepared: Any, shared: Sequence[tf.Variable]) -> Any:
        """What the network takes, with `shared` as the torso's variables."""
        return prepared if self.torso is None else self.torso(prepared, shared)

    def embed(self, observation: Any) -> Embedded:
        batch = self.prepare(observation)
        return batch._replace(inputs=self.features(batch.inputs, self.shared))

    def rescale(self, observation: Any, following: Any) -> None:
        """Takes the inputs' scales from a sample of the network's inputs and the next."""
        self.input_scale.fit(observation, following)
        if self.torso is not None:
            self.torso.rescale(observation, following)

    def outputs(self, trained: Any, drawn: Any, batch: Any, *, shared: bool = True) -> tf.Tensor:
        """What is fitted to the targets, `[members, batch, actions]`, for `Embedded.inputs`.

        Unless `shared`, member i sees only observation i, and the batch size is 1.
        """
        if not shared:
            batch = inputs.map_rows(lambda x: x[:, None], batch)
        return self.actions.values_of(self.network(trained, batch, shared=shared))

    def fitted(self, member: Member, batch: Embedded, *, shared: bool = True) -> tf.Tensor:
        """The values that the members have fitted, in the rewards' units."""
        outputs = self.outputs(member.trained, member.drawn, batch.inputs, shared=shared)
        allowed = batch.allowed if shared else batch.allowed[:, None]
        values = targets.narrowed(outputs, allowed, member.gap[:, None], self.actions.layout)
        return member.offset[:, None] + member.unit[:, None] * values

    def __call__(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        """The values that the members act on, `[members, batch, actions]`."""
        return self.fitted(self.parts(members), self.embed(observation))

    def ahead(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        """The values that a target bootstraps from."""
        return self(members, observation)

    def exploit(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        """The values to act on where nothing is to be learnt, `[members, batch, actions]`."""
        return self(members, observation)

    def explore(
        self, members: tf.Tensor, observation: Any, trail: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Member i's values for observation i, and a mark for each action; `[members, actions]`.

        `trail` is `[members, steps, parts]`: the marks of the choices that each has lately made.
        A mark is a draw of that value's error, for unit noise; here, where none is known, 0.
        """
        values = self.fitted(self.parts(members), self.embed(observation), shared=False)[:, 0]
        return values, tf.zeros_like(values)


def _ends_in_affine_map(network: Network, spec: Any) -> bool:
    """Whether doubling the last two tensors, and adding 1 to the last, does so to the output."""
    if len(network.shapes) < 2 or len(network.shapes[-1]) != 1:
        return False
    probe = tf.nest.map_structure(lambda s: tf.ones([1, *s.shape], s.dtype), spec)
    *early, weights, bias = tensors = network.unflatten(network.initial_parameters(1, seed=0))
    changed = network([*early, 2 * weights, 2 * bias + 1], probe)
    return bool(np.allclose(changed, 2 * network(tensors, probe) + 1, atol=1e-3))

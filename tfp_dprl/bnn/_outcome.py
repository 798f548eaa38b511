"""From what a user says of y, and what the data show, to a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_dprl import _tables
from tfp_dprl._checks import check_choice, check_lengths
from tfp_dprl.bnn import _architectures, _likelihoods, _noise, _survey
from tfp_dprl.bnn._embedding import Embedded
from tfp_dprl.bnn._head import LARGEST_LOG, Head
from tfp_dprl.bnn._inputs import Inputs
from tfp_dprl.bnn._model import Model, pair
from tfp_dprl.bnn._targets import Targets

# A posterior over weights; networks that each minimise the default loss, or a user's; or a
# Gaussian process, which has neither a link nor a noise that varies.
Method: TypeAlias = Literal["weights", "members", "loss", "process"]

_MIN_ROWS_TO_EMBED, MANY_ROWS = 200, 5000


class Outcome(NamedTuple):
    """The arguments of `fit_dp` that have these names."""

    task: str | None = None
    noise: Any = None
    likelihood: Any = None
    exposure: Any = None
    offset: Any = None
    classes: Any = None

    def targets(self, y: Any) -> Targets:
        """Classes, or measurements with normal errors."""
        return Targets.of(y, self.task, classes=self.classes)


def prepare(
    x: Any, y: Any, outcome: Outcome, network: Any, method: Method = "weights", other_y: Any = None
) -> tuple[Model, tf.Tensor, tf.Tensor]:
    """The model for a user's arguments, and the data in its units.

    A linear network, or one of the user's, is the model as stated, and gets only scaling.
    So does y, if the user gave a noise or a loss. `other_y` is more that the model must allow.
    """
    is_free = network is None or (isinstance(network, Sequence) and len(network) > 0)
    y_map, x_map = outcome.targets(y), Inputs.of(x, may_tame=is_free)
    _check(outcome, y_map, method)
    column = outcome.offset if outcome.exposure is None else outcome.exposure
    if column is not None:
        x_map = x_map.with_offset(x, column, is_exposure=outcome.exposure is not None)
    inputs, _ = pair(x_map, y_map, x, y)
    rows = inputs.numpy().reshape(len(inputs), -1)
    offsets = np.zeros([len(rows), 1]) if column is None else rows[:, x_map.is_offset].astype(float)

    may_choose = is_free and method != "loss" and outcome.noise is None and not y_map.classes
    can_survey = may_choose and len(rows) >= _survey.MIN_ROWS
    if outcome.likelihood is not None or outcome.exposure is not None:
        y_map = y_map.with_likelihood(_stated(outcome, y))
    elif may_choose and column is None:
        y_map = _chosen(y_map, rows if can_survey and y_map.size == 1 else None, y, method, other_y)

    head, noise = Head(), None
    if y_map.has_link:
        y_map, head = _linked(y_map, y, offsets)
        if not is_free and head.highest is not None:
            head = dataclasses.replace(head, highest=LARGEST_LOG)
        noise = None if y_map.likelihood.has_noise else tf.ones([y_map.size])
    elif column is not None:
        if outcome.likelihood is None and outcome.noise is None and _survey.are_counts(y):
            raise ValueError(
                'An offset on counts needs a likelihood: "negative_binomial" or "poisson" adds it '
                'to the log of the mean, and "normal" to the mean.'
            )
        scale = Targets.of(_tables.as_numbers(y, "y") - offsets, "regression").scale[0]
        y_map = dataclasses.replace(y_map, scale=[scale] * y_map.size)
        x_map = x_map.offset_in(None, scale)
        inputs, offsets = pair(x_map, y_map, x, y)[0], offsets / scale
    if outcome.noise is not None:
        noise = y_map.noise(outcome.noise)
    targets = y_map(y)

    varies = can_survey and noise is None and method != "process"
    if varies and y_map.has_link:
        varies = method == "members"  # Whose held-out rows then say how far to trust it.
    elif varies:
        varies = _survey.noise_varies(rows, targets.numpy() - offsets)
    num_outputs = y_map.num_outputs * (1 + varies)
    may_embed = method in ("members", "loss") and len(rows) >= _MIN_ROWS_TO_EMBED
    if may_embed and network is None and x_map.columns:
        sizes = [48, 48] if len(rows) < MANY_ROWS else [64, 64]
        network = Embedded.of(np.array(x_map.flags) | x_map.is_offset, sizes, num_outputs)
    network = _architectures.build(network, x_map.shape, num_outputs)
    return Model(x_map, y_map, network, noise, varies, head=head), inputs, targets


def _check(outcome: Outcome, y: Targets, method: Method) -> None:
    given = [n for n in ("likelihood", "exposure", "offset") if getattr(outcome, n) is not None]
    if given and y.classes:
        raise ValueError(f"{given[0]} applies to regression only, and y holds classes.")
    if outcome.exposure is not None and outcome.offset is not None:
        raise ValueError("Give an exposure or an offset, not both: one is the other's logarithm.")
    if outcome.likelihood is not None and not callable(outcome.likelihood):
        check_choice("likelihood", outcome.likelihood, tuple(_likelihoods.NAMED))
    if callable(outcome.likelihood) and y.size > 1:
        raise ValueError("Your own likelihood takes one column of y: fit each column by itself.")
    if outcome.exposure is not None and outcome.likelihood in ("normal", "beta"):
        raise ValueError(f"An exposure needs a log link: give {outcome.likelihood} an offset.")
    has_link = outcome.exposure is not None or outcome.likelihood not in (None, "normal")
    if has_link and (outcome.noise is not None or method == "loss"):
        raise ValueError("noise and loss are for normal errors: leave them out of such a fit.")


def _stated(outcome: Outcome, y: Any) -> _likelihoods.Likelihood:
    if callable(outcome.likelihood):
        return _likelihoods.Own(function=outcome.likelihood)
    default = "gamma" if np.any(_tables.as_numbers(y, "y") % 1) else "negative_binomial"
    name = outcome.likelihood or default
    return _likelihoods.NAMED[name](name=name)


def _chosen(
    plain: Targets, rows: np.ndarray | None, y: Any, method: Method, other_y: Any
) -> Targets:
    """Without `rows` there is no survey."""
    every = _tables.as_numbers(y, "y")
    if other_y is not None:
        other_y = _tables.as_numbers(other_y, "base_distribution's y")
        check_lengths(every.T, other_y.T)
        every = np.r_[every, other_y]
    if _survey.are_counts(every):
        if rows is not None and method != "process" and _survey.are_overdispersed(rows, y):
            return plain.with_likelihood(_likelihoods.NegativeBinomial())
    elif rows is not None and (warp := _survey.choose_warp(rows, y)):
        return Targets.of(y, "regression", warp)
    is_whole = _survey.are_whole(every)
    return plain.with_likelihood(_likelihoods.RectifiedNormal()) if is_whole else plain


def _linked(y_map: Targets, y: Any, offsets: np.ndarray) -> tuple[Targets, Head]:
    """Starts from the best constant, and from about the noise that it leaves."""
    likelihood, values = y_map.likelihood, y_map(y).numpy().astype(float)
    head = Head.of(likelihood, values, offsets)
    if not likelihood.has_noise:
        return y_map, head
    constant, weights = (head.shift + offsets)[None], np.ones(len(values))
    levels, _ = _noise.likeliest_linked(likelihood, constant, np.zeros([1]), values, weights, 1)
    # A power of two, so that fits to like data share a graph.
    noise = 2.0 ** np.floor(np.log2(max(np.median(levels), 0.1)))
    return y_map.with_likelihood(dataclasses.replace(likelihood, noise=float(noise))), head

"""The map between a user's y and what networks give: classes, or standardised measurements."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_dprl import _tables
from tfp_dprl.bnn import _likelihoods, _scales
from tfp_dprl.bnn._likelihoods import Likelihood, Normal

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Warp:
    """asinh((y - origin) / width): like a logarithm far from the origin, and defined for any y.

    Attributes:
      low, high, most_noise: Limits on a member's prediction, on that scale. Its mean in y's units
        grows as exp(mean + noise**2 / 2), so one wild member would ruin the mixture's.
    """

    origin: float
    width: float
    low: float
    high: float
    most_noise: float

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return np.arcsinh((y - self.origin) / self.width)

    def admitting(self, values: np.ndarray) -> "Warp":
        """With limits well beyond these values, which are on its scale."""
        margin = float(np.ptp(values)) / 2 + self.most_noise
        low, high = float(values.min()) - margin, float(values.max()) + margin
        return dataclasses.replace(self, low=min(self.low, low), high=max(self.high, high))

    def log_slopes(self, y: np.ndarray) -> np.ndarray:
        return -np.log(np.hypot(y - self.origin, self.width))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Targets:
    """Fixed by the training data.

    Attributes:
      center, scale: One number for each output, after any warp.
      classes: The sorted labels, or None for regression.
      warp: Only for one output, with a normal likelihood.
      likelihood: How y lies about a network's output, in a regression.
    """

    center: list[float]
    scale: list[float]
    classes: list[Any] | None = None
    warp: Warp | None = None
    likelihood: Likelihood = dataclasses.field(default_factory=Normal)

    @classmethod
    def of(
        cls, y: Any, task: str | None, warp: Warp | None = None, classes: Any = None
    ) -> "Targets":
        if task not in (None, "regression", "classification"):
            raise ValueError(f'task must be "regression" or "classification", got {task!r}.')
        if classes is not None and task == "regression":
            raise ValueError('classes needs task="classification": leave one of them out.')
        if (
            task == "classification"
            or classes is not None
            or (not task and _tables.holds_labels(y))
        ):
            classes = sorted(set(_tables.as_labels(y if classes is None else classes).tolist()))
            if len(classes) > MAX_CLASSES:
                raise ValueError(
                    f"y has {len(classes):,} distinct labels and the limit is {MAX_CLASSES:,}. "
                    'For measurements use task="regression".'
                )
            return cls(center=[0.0] * len(classes), scale=[1.0] * len(classes), classes=classes)
        values = _tables.as_numbers(y, "y")
        columns = (warp(values) if warp else values).reshape(-1, values.shape[-1]).T
        center, scale, _ = zip(
            *(_scales.of_column(c, may_tame=False) for c in columns), strict=True
        )
        return cls(center=list(center), scale=list(scale), warp=warp)

    @classmethod
    def restore(cls, fields: dict[str, Any], own_likelihood: Any) -> "Targets":
        likelihood = _likelihoods.restore(fields["likelihood"], own_likelihood)
        warp = fields["warp"] and Warp(**fields["warp"])
        return cls(**fields | {"warp": warp, "likelihood": likelihood})

    def describe(self) -> dict[str, Any]:
        warp = self.warp and dataclasses.asdict(self.warp)
        return vars(self) | {"warp": warp, "likelihood": self.likelihood.describe()}

    def with_likelihood(self, likelihood: Likelihood) -> "Targets":
        """One with a link function of its own sees y as it is."""
        if isinstance(likelihood, Normal):
            return dataclasses.replace(self, likelihood=likelihood)
        return Targets(center=[0.0] * self.size, scale=[1.0] * self.size, likelihood=likelihood)

    @property
    def is_plain(self) -> bool:
        """Whether a member's noise is the standard deviation of its prediction."""
        return not self.warp and type(self.likelihood) is Normal

    @property
    def has_link(self) -> bool:
        return not isinstance(self.likelihood, Normal)

    @property
    def num_outputs(self) -> int:
        """Of a network, without those for the noise."""
        return self.size * self.likelihood.num_outputs

    @property
    def size(self) -> int:
        return len(self.center)

    @property
    def dtype(self) -> tf.DType:
        """Of predictions: float32 unless that would blur y."""
        center, scale = (
            ([self.warp.origin], [self.warp.width]) if self.warp else (self.center, self.scale)
        )
        return tf.float64 if _scales.needs_double(center, scale) else tf.float32

    @property
    def outcomes(self) -> np.ndarray:
        """The number that stands for each class: its label if float32 holds it, or its index."""
        assert self.classes is not None
        labels = np.array(self.classes)
        if labels.dtype.kind in "biuf" and np.array_equal(labels, labels.astype(np.float32)):
            return labels.astype(np.float32)
        return np.arange(len(labels), dtype=np.float32)

    def __call__(self, y: Any) -> tf.Tensor:
        """`[rows, size]`: standardised values, or one-hot classes."""
        if self.classes is None:
            values = _tables.as_numbers(y, "y")
            if values.shape[1:] != (self.size,):
                raise ValueError(f"y must have shape [rows, {self.size}], got {list(np.shape(y))}.")
            if not (is_allowed := self.likelihood.allows(values)).all():
                row, column = np.argwhere(~is_allowed)[0]
                raise ValueError(
                    f"y has {values[row, column]:g} in row {row}, but a {self.likelihood.name} "
                    f"likelihood takes {self.likelihood.support}. Drop such rows, or fit with "
                    "another likelihood."
                )
            values = self.warp(values) if self.warp else values
            return tf.constant((values - self.center) / self.scale, tf.float32)
        labels = _tables.as_labels(y)
        indices = pd.Index(self.classes).get_indexer(labels)
        if (indices < 0).any():
            raise ValueError(
                f"y has the label {labels.tolist()[indices.argmin()]!r}, which is not among the "
                f"fitted classes {self.classes!r:.200}."
            )
        return tf.one_hot(indices, self.size)

    def log_jacobian(self, targets: tf.Tensor) -> float:
        """What the log density of these rows gains when they are put in y's units."""
        total = -len(targets) * np.log(self.scale).sum()
        if self.warp:
            total += self.warp.log_slopes(
                self.in_own_units(tf.cast(targets, tf.float64)).numpy()
            ).sum()
        return float(total)

    def in_own_units(self, targets: tf.Tensor) -> tf.Tensor:
        values = targets * self.scale + self.center
        return self.warp.origin + self.warp.width * tf.sinh(values) if self.warp else values

    def limited(self, means: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Within the limits of the warp, if there is one."""
        if not self.warp:
            return means, noise
        (center,), (scale,) = self.center, self.scale
        low, high = ((limit - center) / scale for limit in (self.warp.low, self.warp.high))
        return tf.clip_by_value(means, low, high), tf.minimum(noise, self.warp.most_noise / scale)

    def distribution(
        self, means: tf.Tensor, noise: tf.Tensor, *, flat: bool = False
    ) -> tfd.Distribution:
        """That of y, `[a, b, columns]`, from standardised outputs. `flat` takes the only column."""
        center, scale = (tf.constant(x, means.dtype) for x in (self.center, self.scale))
        means, noise = self.likelihood.by_column(means * scale + center), noise * scale
        if flat:
            means, noise = means[:, :, 0], noise[:, :, 0]
        if not self.warp:
            return self.likelihood.distribution(means, noise)
        origin, width = (tf.constant(x, means.dtype) for x in (self.warp.origin, self.warp.width))
        return tfd.JohnsonSU(-means / noise, 1 / noise, origin, width)

    def noise(self, noise: Any) -> tf.Tensor:
        """A noise level given in y's units, standardised: `[size]`."""
        if self.classes is not None:
            raise ValueError("noise applies to regression only: leave it out for classification.")
        values = np.asarray(noise)
        if (
            values.dtype.kind not in "iuf"
            or values.shape not in ((), (self.size,))
            or not np.all((values > 0) & np.isfinite(values))
        ):
            raise ValueError(
                f"noise must be a standard deviation above 0, or one for each output; got {noise}."
            )
        return tf.constant(values / np.array(self.scale), tf.float32)

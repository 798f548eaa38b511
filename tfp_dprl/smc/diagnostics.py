"""What a run reports about itself, and how its failures become errors."""

from typing import Any, NamedTuple

import tensorflow as tf

PER_STAGE = ("temperatures", "ess", "conditional_ess", "acceptance", "resampled")


class Info(NamedTuple):
    """Diagnostics of one run, all tensors.

    In a graph the per-stage vectors have the schedule's `max_stages` entries, padded with zeros;
    an eager call trims them to `num_stages`.

    Attributes:
      num_stages: stages completed.
      temperature: the last temperature reached.
      all_nan: failure: every particle had a NaN or zero weight.
      diverged: failure: a Langevin kernel diverged.
      step_size: that kernel's step size; 0 for other kernels.
      num_nan: particles dropped because they or their log ratio were NaN or infinite.
      met_ess_target: False if `always_finish` forced a step longer than the ESS allowed.
      temperatures: per stage.
      ess: per stage, as a fraction of the particles, after reweighting and before resampling.
      conditional_ess: per stage, the fraction that this reweighting alone kept.
      acceptance: per stage, the mean acceptance probability; 1 for Langevin, 0 without moves.
      resampled: per stage, whether the particles were resampled.
    """

    num_stages: tf.Tensor
    temperature: tf.Tensor
    all_nan: tf.Tensor
    diverged: tf.Tensor
    step_size: tf.Tensor
    num_nan: tf.Tensor
    met_ess_target: tf.Tensor
    temperatures: tf.Tensor
    ess: tf.Tensor
    conditional_ess: tf.Tensor
    acceptance: tf.Tensor
    resampled: tf.Tensor

    @property
    def ok(self) -> tf.Tensor:
        """Whether the state is a sample from the end of the path."""
        return (self.temperature >= 1) & ~self.all_nan & ~self.diverged

    @property
    def hit_stage_cap(self) -> tf.Tensor:
        """Failure: the stages ran out before temperature 1."""
        return (self.temperature < 1) & ~self.all_nan & ~self.diverged

    @tf.autograph.experimental.do_not_convert
    def check(self) -> None:
        """Raises `TemperingError` if the run failed. In a graph it asserts, which XLA ignores."""
        for failed, message, value in self._failures():
            if not tf.executing_eagerly():
                tf.Assert(~failed, [message, value])
            elif failed:
                raise TemperingError(f"{message} {float(value):.6g}.", self)

    def _failures(self) -> list[tuple[tf.Tensor, str, tf.Tensor]]:
        return [
            (
                self.diverged,
                "The Langevin chain diverged. Raise the mass or lower step_size, which is",
                self.step_size,
            ),
            (
                self.all_nan,
                "Every particle is NaN or has a NaN or zero likelihood. Check the data and the "
                "likelihood for NaN, and that the prior covers its support. The temperature was",
                self.temperature,
            ),
            (
                self.hit_stage_cap,
                "SMC hit the stage cap, so the particles are not a posterior. Raise max_stages, "
                "lower target_ess or set always_finish. The temperature reached was",
                self.temperature,
            ),
        ]

    def _trimmed(self) -> "Info":
        return self._replace(**{name: getattr(self, name)[: self.num_stages] for name in PER_STAGE})


class TemperingError(RuntimeError):
    """A run did not reach the end of its path. `info` says how far it got."""

    def __init__(self, message: str, info: Info | None = None) -> None:
        super().__init__(message)
        self.info = info


def start(max_stages: int, dtype: tf.DType) -> Info:
    """The diagnostics before the first stage."""
    zero, no, rows = tf.zeros([], dtype), tf.constant(False), tf.zeros([max_stages], dtype)
    return Info(
        num_stages=tf.constant(0),
        temperature=zero,
        all_nan=no,
        diverged=no,
        step_size=zero,
        num_nan=tf.constant(0),
        met_ess_target=tf.constant(True),
        temperatures=rows,
        ess=rows,
        conditional_ess=rows,
        acceptance=rows,
        resampled=tf.zeros([max_stages], tf.bool),
    )


def record(info: Info, *, progress: bool, **row: Any) -> Info:
    """Closes a stage: stores one value for each of `PER_STAGE`, and prints them if asked."""
    if progress:
        labels = {"temperatures": "temperature", "ess": "ESS", "acceptance": "acceptance"}
        columns = [x for name, label in labels.items() for x in (f" {label}", row[name])]
        tf.print("stage", info.num_stages + 1, *columns)
    here = tf.range(info.ess.shape[0]) == info.num_stages
    vectors = {name: tf.where(here, row[name], getattr(info, name)) for name in PER_STAGE}
    return info._replace(num_stages=info.num_stages + 1, temperature=row["temperatures"], **vectors)

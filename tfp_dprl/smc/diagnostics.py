"""What a run reports about itself, and how its failures become errors."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.smc import moves

_MAX_CORRELATION = 0.4
_MAX_DIVERGENCES, _MAX_CLUSTERING = 0.005, 2.0
_FEWEST_SURVIVORS = 20


class Stages(NamedTuple):
    """A value for each stage, in a row for each run if there are several.

    In a graph the vectors have the schedule's `max_stages` entries, padded with zeros. An eager
    call trims them.

    Attributes:
      temperatures: where each ended.
      ess: as a fraction of the particles, after reweighting and before resampling.
      conditional_ess: the fraction that this reweighting alone kept.
      acceptance: the mean acceptance probability; 1 for Langevin, 0 without moves.
      resampled: whether the particles were resampled.
      num_moves: the kernel steps made.
      autocorrelation: the most that a coordinate still told of its value before the moves.
        Coordinates that only tell separated modes apart do not count.
      divergences: the share of the proposals whose energy blew up.
      jumped: the share of the particles that jumped before those moves.
    """

    temperatures: tf.Tensor
    ess: tf.Tensor
    conditional_ess: tf.Tensor
    acceptance: tf.Tensor
    resampled: tf.Tensor
    num_moves: tf.Tensor
    autocorrelation: tf.Tensor
    divergences: tf.Tensor
    jumped: tf.Tensor


class Failures(NamedTuple):
    """What ends a run early.

    Attributes:
      all_nan: every particle had a NaN or zero weight.
      diverged: a Langevin kernel diverged.
      step_size: that kernel's step size; 0 for other kernels.
      num_nan: particles dropped because they or their log ratio were NaN or infinite.
    """

    all_nan: tf.Tensor
    diverged: tf.Tensor
    step_size: tf.Tensor
    num_nan: tf.Tensor

    @property
    def _any(self) -> tf.Tensor:
        return self.all_nan | self.diverged


class Doubts(NamedTuple):
    """Why a finished run may still be wrong.

    Attributes:
      unmixed: a stage ended with the particles still much where they began.
      stuck: in the last stage, some particles' proposals kept diverging.
      collapsed: a reweighting left only a few particles.
      runs_disagree: the runs ended with different particles or evidences.
    """

    unmixed: tf.Tensor
    stuck: tf.Tensor
    collapsed: tf.Tensor
    runs_disagree: tf.Tensor


class Info(NamedTuple):
    """Diagnostics of a run, or of the worst of several.

    A field of one of its three parts can also be read directly: `info.ess` is `info.stages.ess`.

    Attributes:
      num_stages: stages completed.
      temperature: the last temperature reached.
      met_ess_target: False if `always_finish` forced a step longer than the ESS allowed.
      log_evidence_error: the standard error of what the call added to the log evidence. One run
        estimates it from its weights, which is too little if mixing is poor.
      r_hat: the largest over the coordinates; 1 for one run.
    """

    stages: Stages
    failures: Failures
    doubts: Doubts
    num_stages: tf.Tensor
    temperature: tf.Tensor
    met_ess_target: tf.Tensor
    log_evidence_error: tf.Tensor
    r_hat: tf.Tensor

    def __getattr__(self, name: str) -> Any:
        parts: list[Stages | Failures | Doubts] = [self.stages, self.failures, self.doubts]
        for part in parts:
            if name in part._fields:
                return getattr(part, name)
        raise AttributeError(f"Info has no attribute {name!r}.")

    @property
    def ok(self) -> tf.Tensor:
        """Whether the run reached the end of the path, with no failure and no doubt."""
        return self._finished & ~tf.reduce_any(list(self.doubts))

    @property
    def num_runs(self) -> int:
        """As given to `sample`."""
        return self.ess.shape[0] if self.ess.shape.rank == 2 else 1

    @property
    def _finished(self) -> tf.Tensor:
        return (self.temperature >= 1) & ~self.failures._any

    @property
    def hit_stage_cap(self) -> tf.Tensor:
        """Failure: the stages ran out before temperature 1."""
        return (self.temperature < 1) & ~self.failures._any

    @tf.autograph.experimental.do_not_convert
    def check(self) -> None:
        """Raises `TemperingError` unless `ok`. In a graph it asserts, which XLA ignores."""
        doubts = self._doubts()
        if tf.executing_eagerly():
            self._raise(self._failures() + doubts)
            return
        for found, message, value in self._failures() + doubts:
            tf.Assert(~found, [message, value])

    def _raise(self, findings: list[tuple[tf.Tensor, str, tf.Tensor]]) -> None:
        for message in _messages(findings):
            raise TemperingError(message, self)

    def _warnings(self) -> list[str]:
        """What an eager call warns of. It raises after a failure."""
        self._raise(self._failures())
        lost = [f"{int(self.num_nan)} NaN particles were given zero weight."] * bool(self.num_nan)
        return lost + _messages(self._doubts())

    def _doubts(self) -> list[tuple[tf.Tensor, str, tf.Tensor]]:
        reshape = "write a hierarchical model in its non-centred form, as scale * standard normal"
        return [
            (
                self.collapsed,
                "One step of temperature left only a few particles, so the result rests on those. "
                "Use more particles, or more stages. The least ESS, as a fraction, was",
                tf.reduce_min(tf.where(self.ess > 0, self.ess, 1)),
            ),
            (
                self.unmixed,
                "The moves did not mix the particles, so the result may be wrong. Raise max_moves "
                f"or num_moves, try smc.nuts(), or {reshape}. The correlation left was",
                tf.reduce_max(self.autocorrelation),
            ),
            (
                self.stuck,
                "The moves diverge in one part of the posterior, as in the neck of a funnel, so "
                f"that part may be too thin. Raise target_ess, or {reshape}. "
                "The share that diverged was up to",
                tf.reduce_max(self.divergences),
            ),
            (
                self.runs_disagree,
                "The runs disagree on the particles or the evidence; they may have found different "
                "modes. Use more particles, or raise target_ess. R-hat is",
                self.r_hat,
            ),
        ]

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
        return self._replace(stages=Stages(*(x[..., : self.num_stages] for x in self.stages)))


def _messages(findings: list[tuple[tf.Tensor, str, tf.Tensor]]) -> list[str]:
    return [f"{message} {float(value):.6g}." for found, message, value in findings if found]


class TemperingError(RuntimeError):
    """A run failed, or its result is in doubt. `info` says how far it got."""

    def __init__(self, message: str, info: Info | None = None) -> None:
        super().__init__(message)
        self.info = info


def start(max_stages: int, dtype: tf.DType) -> Info:
    """The diagnostics before the first stage."""
    zero, no, rows = tf.zeros([], dtype), tf.constant(False), tf.zeros([max_stages], dtype)
    flags, counts = (tf.zeros([max_stages], kind) for kind in (tf.bool, tf.int32))
    return Info(
        Stages(rows, rows, rows, rows, flags, counts, rows, rows, rows),
        Failures(no, no, zero, tf.constant(0)),
        Doubts(no, no, no, no),
        num_stages=tf.constant(0),
        temperature=zero,
        met_ess_target=tf.constant(True),
        log_evidence_error=zero,
        r_hat=zero + 1,
    )


def with_error(info: Info, report: moves.Report, size: tf.Tensor, kept: tf.Tensor) -> Info:
    """Adds the variance of a stage's mean weight, as for a chain with the moves' correlation."""
    left = tf.minimum(report.correlation, 0.9)
    variance = tf.maximum(1 / kept - 1, 0) / size * (1 + left) / (1 - left)
    return info._replace(log_evidence_error=tf.sqrt(info.log_evidence_error**2 + variance))


def with_doubts(
    info: Info, report: moves.Report, count: int, ess: tf.Tensor, kept: tf.Tensor
) -> Info:
    """Judges a stage that kept that share of `count` particles, and left that `ess`."""
    # Short steps of temperature need less mixing each: count as many as would halve the ESS.
    steps = 1 / tf.clip_by_value(1 / kept - 1, 1e-6, 1)
    doubts = info.doubts._replace(
        unmixed=info.unmixed | (report.excess**steps > _MAX_CORRELATION),
        stuck=(report.divergences > _MAX_DIVERGENCES) & (report.clustering > _MAX_CLUSTERING),
        collapsed=info.collapsed | (ess < min(_FEWEST_SURVIVORS / count, 0.1)),
    )
    return info._replace(doubts=doubts)


def record(
    info: Info, report: moves.Report, ess: tf.Tensor, kept: tf.Tensor, resampled: tf.Tensor
) -> Info:
    """Closes a stage."""
    row = Stages(
        temperatures=info.temperature,
        ess=ess,
        conditional_ess=kept,
        acceptance=report.acceptance,
        resampled=resampled,
        num_moves=report.num_moves,
        autocorrelation=report.correlation,
        divergences=report.divergences,
        jumped=report.jumped,
    )
    here = tf.range(info.ess.shape[0]) == info.num_stages
    return info._replace(
        stages=Stages(*(tf.where(here, *pair) for pair in zip(row, info.stages, strict=True))),
        failures=info.failures._replace(
            diverged=report.diverged & ~info.all_nan, step_size=report.step_size
        ),
        num_stages=info.num_stages + 1,
    )

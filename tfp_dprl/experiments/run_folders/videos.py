"""An episode as a film."""

import pathlib
from typing import Any

import imageio.v2 as imageio
import numpy as np

from tfp_dprl.experiments.run_folders import files

_MOST_FRAMES = 1000  # A GIF is held in memory until it is written.
_SIDE = 320  # Pixels, for an observation that is drawn.


class Video:
    """Records what an environment renders, or for one of bsuite's, its observation as a picture."""

    def __init__(
        self, path: pathlib.Path, environment: Any, *, renders: bool, stacked: bool
    ) -> None:
        if path.suffix.lower() not in (".gif", ".mp4"):
            raise ValueError(f"A video's name must end in .gif or .mp4, got {path}.")
        self._path, self._environment = path, environment
        self._renders, self._stacked, self._frames = renders, stacked, 0
        self._partial = path.with_name(path.stem + files.PARTIAL + path.suffix)
        rate = getattr(environment, "metadata", {}).get("render_fps") or 10
        is_gif = path.suffix.lower() == ".gif"
        if not is_gif:
            try:
                import imageio_ffmpeg  # noqa: F401
            except ImportError:
                raise ImportError("For .mp4, pip install imageio-ffmpeg. Or write .gif.") from None
        self._options: Any = {"duration": 1000 / rate, "loop": 0} if is_gif else {"fps": rate}
        self._options |= {} if is_gif else {"ffmpeg_log_level": "error"}
        self._writer: Any = None

    def add(self) -> None:
        """Takes the present frame."""
        if self._frames == _MOST_FRAMES:
            return
        picture = self._environment.render() if self._renders else self._drawn()
        if np.ndim(picture) != 3:
            raise ValueError(
                "This environment renders no picture. For a video it must take "
                'render_mode="rgb_array", and then return one from render().'
            )
        if self._writer is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            files.remove(self._partial)  # It could be a link, which writing would follow.
            self._writer = imageio.get_writer(self._partial, mode="I", **self._options)
        self._writer.append_data(np.asarray(picture, np.uint8))
        self._frames += 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._partial.replace(self._path)

    def _drawn(self) -> np.ndarray:
        seen = self._environment.current_time_step().observation
        seen = np.atleast_2d(seen[-1] if self._stacked else seen)
        grey = np.clip(127.5 * (1 + seen), 0, 255)
        block = max(_SIDE // max(grey.shape), 1)
        return np.kron(grey[..., None], np.ones([block, block, 3]))

"""Noticing that a Dask cluster is gone, which its futures never do."""

import concurrent.futures
import sys
import threading
import time
from typing import Any

_SECONDS_BETWEEN_QUESTIONS = 5.0


class ClusterWatch:
    """Asks a Dask executor's scheduler for its workers. Other executors fail their own futures.

    A stretch may wait hours for its turn, so how long it takes says nothing. Dask gives a lost
    worker's stretch to another, but waits for ever if there is none, or if the scheduler is silent.
    """

    def __init__(self, executor: concurrent.futures.Executor, timeout: float) -> None:
        dask = sys.modules.get("distributed.cfexecutor")
        is_dask = dask is not None and isinstance(executor, dask.ClientExecutor)
        self._client = vars(executor)["_client"] if is_dask else None
        self._timeout, self._pause = timeout, min(_SECONDS_BETWEEN_QUESTIONS, timeout / 4)
        self._lock = threading.Lock()
        self._asked = time.monotonic()
        self._trouble_began: float | None = None
        self._verdict: str | None = None

    def check(self) -> None:
        """Raises, now and from then on, once the cluster has been of no use for the timeout."""
        if self._client is None:
            return
        with self._lock:
            now = time.monotonic()
            if self._verdict is None and now - self._asked >= self._pause:
                trouble = self._trouble(self._client)
                self._asked = time.monotonic()
                if trouble is None:
                    self._trouble_began = None
                elif self._trouble_began is None:
                    self._trouble_began = now
                elif self._asked - self._trouble_began >= self._timeout:
                    self._verdict = trouble
        if self._verdict:
            raise RuntimeError(
                f"For {self._timeout:g} seconds the Dask {self._verdict}. Mend the cluster, and "
                "repeat the sweep to resume this run."
            )

    def _trouble(self, client: Any) -> str | None:
        try:
            workers = client.nthreads(callback_timeout=self._pause)
        except Exception:  # A timeout, a closed connection or a closed client.
            return "scheduler has not answered"
        return None if workers else "cluster has had no worker"

"""The logs on which fits and evaluations are judged. Numbers below 1,000 were used for tuning."""

import pathlib
from typing import NamedTuple

import numpy as np

from benchmarks.decisions import known
from benchmarks.suite.tasks import families

REPORTED = 2000
RESULTS = pathlib.Path(__file__).parent.parent / "results"


class Case(NamedTuple):
    """`behaviour` makes the log, and `target` is a policy to evaluate from it."""

    number: int
    name: str
    task: known.Known
    kind: str
    behaviour: np.ndarray
    rows: int
    target: np.ndarray

    def log(self):
        return self.task.log(self.behaviour, self.rows, self.number)

    @property
    def labels(self):
        return {"number": self.number, "task": self.name, "kind": self.kind, "rows": self.rows}


def _task(number, is_shop):
    """Its name, its tables, and a rule: the best policy, with a third of its actions redrawn."""
    if is_shop:
        return "inventory", known.shop(), known.base_stock()
    task, rng = known.member(number), np.random.default_rng(number)
    states, actions = task.rewards.shape
    drawn = task.only(rng.integers(actions, size=states))
    rule = np.where(rng.random([states, 1]) < 1 / 3, drawn, task.best)
    return families.kind_of(number), task, rule


def _noisy(task, policy, share):
    return (1 - share) * policy + share * task.random


def to_fit(first=REPORTED, count=40):
    """Three in ten are Inventory's."""
    for index in range(count):
        name, task, rule = _task(first + index + index // 6, index % 20 >= 14)
        behaviours = {"random": task.random, "rule": rule, "good": _noisy(task, task.best, 0.1)}
        kind, rows = list(behaviours)[index % 3], (300, 3000)[index % 2]
        yield Case(first + index, name, task, kind, behaviours[kind], rows, task.best)


def to_evaluate(first=REPORTED, count=100):
    """One in five is Inventory's. A far policy is the best one, from a log of another."""
    for index in range(count):
        name, task, rule = _task(first + index + index // 12, index % 5 == 0)
        kinds = [
            ("near", _noisy(task, rule, 0.3), rule),
            ("far", task.random, task.best),
            ("near", _noisy(task, task.best, 0.3), task.best),
            ("far", _noisy(task, rule, 0.1), task.best),
        ]
        (kind, behaviour, target), rows = kinds[index % 4], (500, 3000)[index // 4 % 2]
        yield Case(first + index, name, task, kind, behaviour, rows, target)

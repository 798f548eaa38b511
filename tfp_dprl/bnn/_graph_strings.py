"""The operations in which columns are read, as TensorFlow's, for exports."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl._tables.cells import Rules, Strings


class GraphStrings(Strings):
    """`Strings` on tensors. A refusal is an `InvalidArgumentError` when the graph runs."""

    def rewrite(self, text: Any, rules: Rules) -> Any:
        for pattern, replacement in [("\n", " "), *rules]:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return text

    def lower(self, text: Any) -> Any:
        return tf.strings.lower(text, encoding="utf-8")

    def matches(self, text: Any, pattern: str) -> Any:
        return tf.strings.regex_full_match(text, pattern)

    def fields(self, text: Any, pattern: str) -> Any:
        is_match = self.matches(text, pattern)

        def field(group: int) -> tf.Tensor:
            digits = tf.strings.regex_replace(text, f"^(?:{pattern})$", rf"\{group + 1}")
            digits = tf.where(is_match, tf.where(digits == "", "0", digits), "nan")
            return tf.strings.to_number(digits, tf.float64)

        return [field(group) for group in range(re.compile(pattern).groups)]

    def look_up(self, text: Any, table: Mapping[str, float]) -> Any:
        matches = text[:, None] == tf.constant(list(table))
        values = tf.gather(_doubles(list(table.values())), tf.argmax(matches, 1))
        return self.where(tf.reduce_any(matches, 1), values, np.nan)

    def step(self, values: Any, edges: np.ndarray, heights: np.ndarray) -> Any:
        places = tf.searchsorted(_doubles(edges), values, "right")
        return tf.gather(_doubles(heights), tf.maximum(places - 1, 0))

    def is_nan(self, values: Any) -> Any:
        return tf.math.is_nan(values)

    def where(self, condition: Any, first: Any, second: Any) -> Any:
        return tf.where(condition, _doubles(first), _doubles(second))

    def stack(self, columns: list[Any]) -> Any:
        return tf.stack(columns, 1)

    def refuse(self, wrong: Any, shown: Any, what: str, mend: str) -> None:
        message = f"x has {what} in column {self.name}. {mend}."
        tf.Assert(~tf.reduce_any(wrong), [message, tf.boolean_mask(shown, wrong)], summarize=1)


def _doubles(values: Any) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.float64)

"""NNgen's operators whose hardware differs from their software model, put right.

Each fault was found by simulating the RTL. `Fitter` steers around two more.
"""

from typing import Any

import nngen as ng
from nngen.operator import basic


class Reshape(basic._lazy_reshape):  # type: ignore[misc]
    """It is skipped whenever both tensors take as many words, however their rows are filled."""

    def _condition(self) -> bool:
        unfilled = self.get_aligned_length() == self.get_length()
        return super()._condition() and (unfilled or self.shape[-1] == self.args[0].shape[-1])


class Transpose(ng.transpose):  # type: ignore[misc]
    """All share one controller, with the first one's shape wired in."""

    control_cachable = False

    def get_eval_method(self) -> Any:
        return ng.verify.transpose


class Concat(ng.concat):  # type: ignore[misc]
    """Along any axis but the last, it writes its result's size once for every operand."""

    def get_control_param_values(self) -> Any:
        values = super().get_control_param_values()
        if self.axis < len(self.shape) - 1:
            values["num_steps"] = self.get_length() // self.shape[-1]
        return values

    def get_eval_method(self) -> Any:
        return ng.verify.concat


class Slice(ng.slice_):  # type: ignore[misc]
    """An outer axis starts again at 0 and not at its beginning, so the first axis takes all."""

    def get_control_param_values(self) -> Any:
        values = super().get_control_param_values()
        if offsets := values["act_offset_begins"]:
            values["act_offset_begins"] = [sum(offsets)] + [0] * (len(offsets) - 1)
        return values

    def get_eval_method(self) -> Any:
        return ng.verify.slice_

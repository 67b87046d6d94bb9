"""Options of the device targets."""

from typing import Literal

from pydantic import Field, PositiveInt

from converters.options.base import OptionGroup


class DeviceOptions(OptionGroup):
    profile: Literal["cpu", "gpu", "micro", "ethos-u"] = Field(
        "cpu", description="LiteRT: the kind of device that the file must suit."
    )
    min_shape: dict[str, list[PositiveInt]] = Field(
        {}, description="TensorRT: the smallest size of a dynamic input, as NAME=1,3,64,64."
    )
    max_shape: dict[str, list[PositiveInt]] = Field(
        {}, description="TensorRT: the largest size of a dynamic input, as NAME=8,3,640,640."
    )
    bit_width: Literal[8, 16] = Field(8, description="NNgen: bits per activation and weight.")
    parallelism: Literal[1, 2, 4, 8, 16] = Field(1, description="NNgen: channels computed at once.")

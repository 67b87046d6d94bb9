"""How an image becomes a model input."""

from typing import Literal

from pydantic import Field

from converters.options.base import OptionGroup


class Preprocessing(OptionGroup):
    """Plain data that serves calibration, verification and the usage snippet."""

    mean: list[float] | None = Field(None, description="Subtracted from pixels in 0..1, as R,G,B.")
    std: list[float] | None = Field(None, description="Divides pixels after the mean, as R,G,B.")
    channel_order: Literal["rgb", "bgr"] = Field("rgb", description="The order the model expects.")
    fold_preprocessing: bool = Field(
        False, description="Build scale, mean and channel order into the model."
    )

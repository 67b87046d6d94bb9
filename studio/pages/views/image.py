"""An image that a model makes, with a map of the difference."""

import numpy as np
from PIL import Image, ImageOps

from converters.verification import metrics, tasks
from converters.verification.metrics import Array
from studio.pages import theme
from studio.pages.views.scene import CONVERTED, SOURCE, Scene
from studio.pages.widgets import markup, pictures, words


def show(scene: Scene) -> None:
    source, converted = map(tasks.as_picture, scene.pair())
    low, span = source.min(), np.ptp(source) or 1.0
    error = np.abs(source - converted)
    worst = float(error.max())
    psnr = metrics.decibels(span**2, float(np.mean(error**2)))
    markup.stats(
        ("PSNR", words.decibels(psnr if worst else np.inf), "against the source's range"),
        ("Largest difference", words.number(worst), f"{worst / span:.2%} of that range"),
        ("Mean difference", words.number(error.mean()), words.shape(source.shape)),
    )
    heat = ImageOps.colorize(
        _picture(error.max(2, keepdims=True) / (worst or 1.0)), "#10141c", "#fff3c4", theme.FAULT
    )
    pictures.show(
        pictures.Picture(_picture((source - low) / span), SOURCE),
        pictures.Picture(_picture((converted - low) / span), CONVERTED),
        pictures.Picture(heat, f"Difference, from 0 (dark) to {words.number(worst)} (bright)"),
    )


def _picture(shares: Array) -> Image.Image:
    pixels = np.rint(shares.clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])

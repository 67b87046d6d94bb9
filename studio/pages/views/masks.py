"""A segmenter's masks, with the pixels that differ marked."""

import numpy as np
from PIL import Image, ImageColor

from converters.verification import tasks
from converters.verification.metrics import Array
from studio.pages import theme
from studio.pages.views.scene import CONVERTED, SOURCE, Scene
from studio.pages.widgets import markup, pictures, words

# Hues a golden angle apart, so that neighbouring classes differ. Class 0 is the background.
PALETTE = np.array(
    [
        (24, 28, 36),
        *(ImageColor.getrgb(f"hsl({(170 + 137 * n) % 360},70%,55%)") for n in range(255)),
    ],
    np.uint8,
)


def show(scene: Scene) -> None:
    name = scene.task.outputs[0]
    source, converted = (
        tasks.label_map(outputs[name]) for outputs in (scene.trial.source, scene.trial.converted)
    )
    differing = source != converted
    if differing.any():
        share = f"{differing.sum():,} of {differing.size:,} pixels differ"
        markup.notice("warn", f"{share} ({differing.mean():.2%})")
    else:
        markup.notice("good", f"All {differing.size:,} pixels agree")
    marks = np.where(differing[..., None], ImageColor.getrgb(theme.FAULT), PALETTE[0])
    pictures.show(
        pictures.Picture(_over(scene.photo, PALETTE[source % len(PALETTE)]), SOURCE),
        pictures.Picture(_over(scene.photo, PALETTE[converted % len(PALETTE)]), CONVERTED),
        pictures.Picture(
            _over(scene.photo, marks.astype(np.uint8), 0.8), "Differing pixels, in red"
        ),
    )
    rows = []
    for index in np.union1d(source, converted)[: len(PALETTE)]:
        ours, theirs = source == index, converted == index
        rows.append(
            {
                "Class": scene.class_name(index),
                SOURCE: words.count(int(ours.sum()), "pixel"),
                CONVERTED: words.count(int(theirs.sum()), "pixel"),
                "Overlap": f"{(ours & theirs).sum() / (ours | theirs).sum():.2%}",
            }
        )
    markup.table(rows, numbers=(SOURCE, CONVERTED, "Overlap"), height=280)


def _over(photo: Image.Image | None, colours: Array, strength: float = 0.6) -> Image.Image:
    mask = Image.fromarray(colours)
    return Image.blend(photo.resize(mask.size), mask, strength) if photo else mask

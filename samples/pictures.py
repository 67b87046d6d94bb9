"""The samples' training data: real handwritten digits, and faces and shapes that we draw."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Labelled: TypeAlias = tuple[NDArray[np.uint8], NDArray[Any]]  # images [n, h, w, c] and targets

ATTRIBUTES = ("smiling", "glasses", "hat", "beard")
SHAPES = ("circle", "square", "triangle")
SCENE, CELL = 128, 8  # pixels

_FINE = 3  # drawn this much larger and then reduced, for smooth edges


def digits() -> Labelled:
    """UCI's Optical Recognition of Handwritten Digits (Alpaydin and Kaynak, CC BY 4.0)."""
    from sklearn.datasets import load_digits

    data = load_digits()
    small = [Image.fromarray((image * 255 / 16).astype(np.uint8)) for image in data.images]
    images = np.array([image.resize((32, 32), Image.Resampling.BICUBIC) for image in small])
    order = np.random.default_rng(0).permutation(len(images))
    return images[order, ..., None], data.target[order]


def faces(count: int, seed: int) -> Labelled:
    rng = np.random.default_rng(seed)
    attributes = rng.random((count, len(ATTRIBUTES))) < 0.5
    return np.stack([_face(rng, *row) for row in attributes]), attributes.astype(np.float32)


def scenes(count: int, seed: int) -> Labelled:
    """Targets are per grid cell: the way to its shape's centre, the size, and a one-hot class."""
    images, targets, _ = _scenes(count, seed)
    return images, targets


def masked_scenes(count: int, seed: int) -> Labelled:
    """Targets are per pixel: 0 for the background, or 1 and up for a shape."""
    images, _, masks = _scenes(count, seed)
    return images, masks


def small_faces(count: int, seed: int) -> Labelled:
    """Faces at half their size. Targets are the detail that bilinear enlarging does not restore."""
    whole = [Image.fromarray(face) for face in faces(count, seed)[0]]
    small = [face.reduce(2) for face in whole]
    blurred = [face.resize(whole[0].size, Image.Resampling.BILINEAR) for face in small]
    return np.array(small), (np.array(whole, np.float32) - np.array(blurred)) / 255


def _scenes(count: int, seed: int) -> list[Any]:
    rng = np.random.default_rng(seed)
    return [np.stack(part) for part in zip(*(_scene(rng) for _ in range(count)), strict=True)]


def _colour(rng: np.random.Generator, low: int, high: int) -> tuple[int, ...]:
    return tuple(rng.integers(low, high, 3).tolist())


def _face(rng: np.random.Generator, smiling: bool, glasses: bool, hat: bool, beard: bool) -> Any:
    side = 64 * _FINE
    image = Image.new("RGB", (side, side), _colour(rng, 150, 256))
    draw = ImageDraw.Draw(image)
    (x, y), radius = rng.uniform(0.46, 0.56, 2) * side, rng.uniform(0.29, 0.35) * side

    def box(left: float, top: float, right: float, bottom: float) -> list[float]:
        return [x + left * radius, y + top * radius, x + right * radius, y + bottom * radius]

    skin = tuple(int(level) for level in rng.uniform(0.5, 1) * np.array([255, 205, 165]))
    draw.ellipse(box(-0.9, -1.05, 0.9, 1.05), skin)
    if beard:
        draw.chord(box(-0.9, -1.05, 0.9, 1.2), 15, 165, _colour(rng, 20, 70))
    for eye in (-0.38, 0.38):
        draw.ellipse(box(eye - 0.1, -0.3, eye + 0.1, -0.1), "black")
        if glasses:
            draw.ellipse(box(eye - 0.36, -0.5, eye + 0.36, 0.1), outline="black", width=4)
    mouth = (0.15, 0.75, 20, 160) if smiling else (0.5, 1.0, 210, 330)
    draw.arc(box(-0.45, mouth[0], 0.45, mouth[1]), *mouth[2:], (210, 50, 60), width=7)
    if hat:
        felt = _colour(rng, 0, 140)
        draw.rectangle(box(-0.65, -1.35, 0.65, -0.7), felt)
        draw.rectangle(box(-1.1, -0.8, 1.1, -0.62), felt)
    return np.asarray(image.reduce(_FINE))


def _scene(rng: np.random.Generator) -> tuple[Any, Any, Any]:
    image = Image.new("RGB", (SCENE * _FINE,) * 2, _colour(rng, 205, 256))
    mask = Image.new("L", image.size)
    cells = SCENE // CELL
    grid = (np.stack(np.meshgrid(np.arange(cells), np.arange(cells)), -1) + 0.5) * CELL
    target = np.zeros((cells, cells, 4 + len(SHAPES)), np.float32)
    placed: list[tuple[Any, float]] = []
    for _ in range(rng.integers(3, 9)):
        half, kind = rng.uniform(9, 19), rng.integers(len(SHAPES))
        centre = rng.uniform(half, SCENE - half, 2)
        if any(abs(centre - other).max() < half + reach + 2 for other, reach in placed):
            continue
        placed.append((centre, half))
        left, top, right, bottom = np.concatenate([centre - half, centre + half]) * _FINE
        for canvas, fill in ((image, _colour(rng, 0, 180)), (mask, 1 + int(kind))):
            draw = ImageDraw.Draw(canvas)
            if SHAPES[kind] == "triangle":
                draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
            else:
                paint = draw.ellipse if SHAPES[kind] == "circle" else draw.rectangle
                paint([left, top, right, bottom], fill)
        near = abs(grid - centre).max(-1) < CELL
        target[near, :2] = (centre - grid[near]) / CELL
        target[near, 2:4] = half / CELL
        target[near, 4 + kind] = 1
    return np.asarray(image.reduce(_FINE)), target, np.asarray(mask)[1::_FINE, 1::_FINE]

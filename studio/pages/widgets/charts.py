"""Charts, as Vega-Lite specifications. Names go in as data, never as field names or expressions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from numpy.typing import ArrayLike

from studio.pages import theme

Spec = dict[str, Any]
SIDES = {"Source": theme.SOURCE, "Converted": theme.CONVERTED}


def quantity(field: str, title: str | None = None, digits: str = ".3~g", **extra: Any) -> Spec:
    axis = {"format": digits, "tickCount": 5}
    return {"field": field, "type": "quantitative", "title": title or field, "axis": axis, **extra}


def colours(field: str, by_value: Mapping[str, str]) -> Spec:
    scale = {"domain": list(by_value), "range": list(by_value.values())}
    legend = {"orient": "top", "title": None, "symbolOpacity": 1}
    return {"field": field, "type": "nominal", "scale": scale, "legend": legend}


def tooltip(names: Sequence[str] = (), numbers: Sequence[str] = ()) -> list[Spec]:
    return [{"field": name} for name in names] + [
        {"field": name, "type": "quantitative", "format": ".4~g"} for name in numbers
    ]


def draw(data: Any, spec: Spec, alt: str, height: int = 230, **extra: Any) -> Any:
    return st.vega_lite_chart(
        pd.DataFrame(data),
        spec | {"background": "transparent", "padding": {"left": 6, "right": 6, "bottom": 4}},
        width="stretch",
        height=height,
        alt=alt,
        **extra,
    )


def agreement(source: ArrayLike, converted: ArrayLike) -> None:
    """Converted against source: on the diagonal, they agree."""
    scale = {"zero": False}
    diagonal = {
        "mark": {"type": "line", "color": theme.MUTED, "strokeDash": [4, 4], "strokeWidth": 1},
        "transform": [
            {"aggregate": [{"op": op, "field": "Source", "as": op} for op in ("min", "max")]},
            {"fold": ["min", "max"], "as": ["end", "Source"]},
        ],
        "encoding": {"y": quantity("Source", "Converted", scale=scale)},
    }
    points = {
        "mark": {"type": "circle", "color": theme.SOURCE, "size": 28, "opacity": 0.6},
        "encoding": {"y": quantity("Converted", scale=scale), "tooltip": tooltip((), list(SIDES))},
    }
    spec = {"encoding": {"x": quantity("Source", scale=scale)}, "layer": [diagonal, points]}
    draw({"Source": source, "Converted": converted}, spec, "Converted against source values")


def histogram(counts: ArrayLike, edges: np.ndarray, title: str) -> None:
    spec = {
        "mark": {"type": "bar", "color": theme.CONVERTED},
        "encoding": {
            "x": quantity("From", title, ".2~g", bin="binned"),
            "x2": {"field": "To"},
            "y": quantity("Elements")
            | {"axis": {"format": "~s", "tickCount": 5, "tickMinStep": 1}},
            "tooltip": tooltip((), ["From", "To", "Elements"]),
        },
    }
    draw({"From": edges[:-1], "To": edges[1:], "Elements": counts}, spec, "Histogram of the error")


def bars(values: ArrayLike, along: str, title: str, step: int) -> None:
    places = np.arange(np.size(values)) * step
    spec = {
        "mark": {"type": "bar", "color": theme.CONVERTED},
        "encoding": {
            "x": {
                "field": along,
                "type": "ordinal",
                "axis": {"labelAngle": 0, "values": places[:: len(places) // 8 + 1].tolist()},
            },
            "y": quantity(title, digits=".2~g"),
            "tooltip": tooltip([along], [title]),
        },
    }
    draw({along: places, title: values}, spec, f"{title} by {along.lower()}")


def overlaid(
    x: ArrayLike,
    source: ArrayLike,
    converted: ArrayLike,
    titles: tuple[str, str],
    limits: Sequence[float] = (),
    counts: bool = False,
) -> None:
    """The source as an area and the result as a line over it, with dashed rules at `limits`.

    `counts` get a logarithmic axis, because the thin tails are what quantization clips.
    """
    across, up = titles
    height = quantity(up, digits=".4~g")
    if counts:
        powers = [0, *(10**power for power in range(1, 10))]
        height |= {"scale": {"type": "symlog"}, "axis": {"values": powers, "format": ",d"}}
    place = {"x": quantity(across, digits=".4~g", scale={"nice": False, "padding": 8})}
    place |= {"y": height | {"stack": None}, "color": colours("Model", SIDES)}
    marks: Spec = {
        "Source": {"type": "area", "opacity": 0.45},
        "Converted": {"type": "line", "strokeWidth": 1.4},
    }
    layers = [
        {
            "transform": [{"fold": [side], "as": ["Model", up]}],
            "mark": mark | {"interpolate": "step"},
            "encoding": place,
        }
        for side, mark in marks.items()
    ]
    rules = {
        "data": {"values": [{across: limit} for limit in limits]},
        "mark": {"type": "rule", "color": theme.MUTED, "strokeDash": [3, 3]},
        "encoding": {"x": quantity(across, digits=".4~g")},
    }
    data = {across: x, "Source": source, "Converted": converted}
    draw(data, {"layer": layers + [rules] * bool(limits)}, f"{up} of both models", 260)

"""Names that hold Markdown or HTML stay text on every page."""

import numpy as np
import onnx
from playwright.sync_api import expect

from tests.support import onnx_model

MARKUP = '**b** <img src=odd onerror=alert(1)> ![i](odd) [l](odd) :red[r] $x$ `c` :smile: "q" &amp;'


def stays_text(tab):
    expect(tab.page.get_by_text(MARKUP).locator("visible=true").first).to_be_visible()
    expect(
        tab.page.locator("[src$=odd], [href$=odd], .katex, .stMarkdownColoredText")
    ).to_have_count(0)
    tab.assert_clean()


def test_model_tensor_node_file_and_class_names(tab, tmp_path):
    graph = "g (float[n,6] x) => (float[n,4] logits) { h = MatMul(x, w)\n logits = Softmax(h) }"
    model = onnx.compose.add_prefix(onnx_model(graph, w=(6, 4)), MARKUP)
    for node in model.graph.node:
        node.name = MARKUP + node.op_type
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "input.npy", np.ones((1, 6), "f"))

    def named(suffix, content):
        return {"name": MARKUP + suffix, "mimeType": "text/plain", "buffer": content}

    tab.go("Convert").drop("model-upload", named(".onnx", (tmp_path / "model.onnx").read_bytes()))
    tab.press("Input sizes and cutting").choose("End at", "logits")
    tab.drop("inputs-upload", named(".npy", (tmp_path / "input.npy").read_bytes()))
    expect(tab.page.get_by_role("heading", name=f"{MARKUP}.onnx")).to_be_visible()
    stays_text(tab)

    tab.click("Convert").has_verdict("Verified").press("Class names")
    tab.drop("names-upload", named(".txt", "".join(f"{MARKUP}{n}\n" for n in "abcd").encode()))
    tab.page.keyboard.press("Escape")
    tab.sees(f"Both choose {MARKUP}")
    for place in ("Tensor", "Layers", "Speed", "Use it", "Details"):
        stays_text(tab.press(place))
    stays_text(tab.click("Delete").sees("Delete for good?"))
    tab.click("Keep").click("All results")
    stays_text(tab)
    stays_text(tab.click("Compare two").go("Jobs"))
    stays_text(tab.go("Models"))
    stays_text(tab.press("Data"))

"""Export architectures that are not in the corpus, to see how the compiler meets new models.

    python -m benchmarks.make_unseen OUT_DIR [NAME...]

It needs what make_corpus needs, and writes the same layout. Published weights are used where the
name of a model is given; the other models have seeded random ones.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import nn

from benchmarks import make_corpus as corpus
from benchmarks.make_corpus import Adapter, Inputs, Spec, photos, published, timm_spec

TEXT = {0: "batch", 1: "tokens"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


def export(
    make: Callable[[], nn.Module],
    call: Callable[..., Any],
    inputs: Inputs,
    axes: Mapping[int, str] | None = None,
    *,
    dynamo: bool = False,
    opset: int = 17,
) -> Spec:
    def write(path: Path, inputs: Inputs) -> None:
        torch.manual_seed(0)
        model, feed = Adapter(make(), call).eval(), inputs(0)
        if any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in model.modules()):
            corpus.calibrate(model, inputs)
        dynamic: dict[str, Any] = {"dynamic_axes": axes and dict.fromkeys(feed, axes)}
        if dynamo:
            shapes = axes and (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for _ in feed),)
            dynamic = {"dynamic_shapes": shapes}
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, feed.values())),
            str(path),
            input_names=list(feed),
            opset_version=max(opset, 18) if dynamo else opset,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **dynamic,
        )

    return Spec("random", inputs, write)


def noise(*shape: int) -> Inputs:
    return lambda i: {"input": np.random.default_rng(i).normal(size=shape).astype(np.float32)}


def tokens(i: int) -> dict[str, Any]:
    ids = np.random.default_rng(i).integers(5, 900, (2, 20))
    return {"input_ids": ids, "attention_mask": (np.arange(20) < [[20], [14]]).astype(np.int64)}


def small(kind: str, **settings: Any) -> Callable[[], nn.Module]:
    """A transformers architecture at a small size."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 128, "vocab_size": 1000, **settings}
    return lambda: transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **sizes)
    )


def default(kind: str, **settings: Any) -> Callable[[], nn.Module]:
    return lambda: transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    )


def hidden(model: nn.Module, x: torch.Tensor) -> Any:
    return model(x).last_hidden_state


def masked(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> Any:
    return model(input_ids=ids, attention_mask=mask).last_hidden_state


def plain(model: nn.Module, x: torch.Tensor) -> Any:
    return model(x)


def first(model: nn.Module, x: torch.Tensor) -> Any:
    return model(x)[0]


def segmenter(name: str) -> Spec:
    make = getattr(torchvision.models.segmentation, name)
    return export(lambda: make(weights_backbone=None), lambda m, x: m(x)["out"], photos(160), IMAGE)


def detector(name: str, **settings: Any) -> Spec:
    make = getattr(torchvision.models.detection, name)
    return export(
        lambda: make(weights_backbone=None, num_classes=4, min_size=160, max_size=160, **settings),
        lambda m, x: tuple(m([x[0]])[0].values()),
        photos(160, corpus.UNIT),
    )


def raft() -> Spec:
    def flow(model: nn.Module, x: torch.Tensor) -> Any:
        return model(x, x.roll(3, 3), num_flow_updates=2)[-1]

    return export(torchvision.models.optical_flow.raft_small, flow, photos(128))


NO_CACHE = {"use_cache": False}
NARROW_AUDIO = {"conv_dim": (32,) * 7, "num_conv_pos_embedding_groups": 4}

SPECS: dict[str, Spec] = {
    "1_piper_voice": Spec(corpus.VOICE[0], corpus.voice_inputs, published(*corpus.VOICE)),
    "1_minilm_quantized": Spec(
        corpus.MINILM, corpus.minilm_tokens, published(corpus.MINILM, "onnx/model_quantized.onnx")
    ),
    "1_gpt2": export(small("gpt2", **NO_CACHE), masked, tokens, TEXT, dynamo=True),
    "1_roformer": export(small("roformer", **NO_CACHE), masked, tokens, TEXT, dynamo=True),
    "1_wav2vec2": export(small("wav2vec2", **NARROW_AUDIO), hidden, noise(1, 8000), {1: "samples"}),
    "1_deeplabv3": segmenter("deeplabv3_mobilenet_v3_large"),
    "1_faster_rcnn": detector("fasterrcnn_mobilenet_v3_large_320_fpn", box_detections_per_img=10),
    "1_video_resnet": export(
        torchvision.models.video.s3d, lambda m, x: m.features(x), noise(1, 3, 16, 64, 64)
    ),
    "1_maxvit": timm_spec("maxvit_pico_rw_256", "legacy", 17, size=256),
    "1_gru": export(
        lambda: nn.GRU(40, 64, 2, batch_first=True, bidirectional=True),
        first,
        noise(1, 50, 40),
        TEXT,
    ),
    "2_llama": export(
        small("llama", num_key_value_heads=2, **NO_CACHE), masked, tokens, TEXT, dynamo=True
    ),
    "2_deberta": export(
        small(
            "deberta-v2", relative_attention=True, position_buckets=16, pos_att_type=["c2p", "p2c"]
        ),
        masked,
        tokens,
        TEXT,
        dynamo=True,
    ),
    "2_mpnet": export(small("mpnet"), masked, tokens, TEXT, dynamo=True),
    "2_conformer": export(
        small("wav2vec2-conformer", **NARROW_AUDIO), hidden, noise(1, 8000), {1: "samples"}
    ),
    "2_segformer": export(default("segformer"), hidden, photos(128), IMAGE),
    "2_raft": raft(),
    "2_retinanet": detector(
        "retinanet_resnet50_fpn", score_thresh=0.01, detections_per_img=10, topk_candidates=30
    ),
    "2_ghostnet": timm_spec("ghostnetv2_100", "dynamo", 20),
    "2_edgenext": timm_spec("edgenext_xx_small", "legacy", 16, size=256),
    "2_regnet": export(
        lambda: timm.create_model("regnety_004"), plain, photos(160), IMAGE, opset=12
    ),
    "3_modernbert": export(
        small("modernbert", pad_token_id=0, local_attention=8), masked, tokens, TEXT, dynamo=True
    ),
    "3_bloom": export(small("bloom", **NO_CACHE), masked, tokens, TEXT, dynamo=True),
    "3_convbert": export(small("convbert", embedding_size=64), masked, tokens, TEXT, dynamo=True),
    "3_wavlm": export(small("wavlm", **NARROW_AUDIO), hidden, noise(1, 8000), {1: "samples"}),
    "3_encodec": export(
        lambda: default("encodec", num_filters=8)().encoder, plain, noise(1, 1, 6400)
    ),
    "3_lraspp": segmenter("lraspp_mobilenet_v3_large"),
    "3_yolos": export(small("yolos", image_size=[160, 160]), hidden, photos(128), IMAGE),
    "3_levit": timm_spec("levit_128s", "dynamo", 18),
    "3_hrnet": timm_spec("hrnet_w18_small", "legacy", 11),
    "3_xcit": timm_spec("xcit_nano_12_p16_224", "legacy", 14),
}

if __name__ == "__main__":
    sys.exit(corpus.main(SPECS))

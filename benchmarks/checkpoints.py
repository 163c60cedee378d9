"""Public checkpoints, exported to ONNX as their users do it, and inputs of any size for them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

REPOSITORIES = {
    "whisper_encoder": "openai/whisper-base",
    "whisper_decoder": "openai/whisper-base",
    "vit": "google/vit-base-patch16-224",
    "detr": "facebook/detr-resnet-50",
}
_LAYERS, _HEADS, _HEAD_WIDTH, _FRAMES = 6, 8, 64, 1500
_CACHES = [
    f"{kind}_{part}_{layer}"
    for layer in range(_LAYERS)
    for kind in ("own", "heard")
    for part in ("key", "value")
]


def feed(name: str, size: int) -> dict[str, np.ndarray]:
    """`size` is the batch, but the cached tokens for the decoder and the image's side for DETR."""
    random = np.random.default_rng(size)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    if name == "whisper_encoder":
        return {"features": normal(size, 80, 2 * _FRAMES) / 2}
    if name == "whisper_decoder":
        lengths = {cache: size if cache.startswith("own") else _FRAMES for cache in _CACHES}
        caches = {cache: normal(1, _HEADS, n, _HEAD_WIDTH) / 2 for cache, n in lengths.items()}
        return {"token": random.integers(0, 50000, (1, 1)), **caches}
    return {"pixels": normal(size, 3, 224, 224) if name == "vit" else normal(1, 3, size, size)}


def _dynamic_axes(name: str, port: str) -> dict[int, str]:
    if port.startswith("own"):
        return {0: "batch", 2: "past"}
    return {0: "batch", 2: "height", 3: "width"} if name == "detr" else {0: "batch"}


def _decode(model: Any, token: Any, *caches: Any) -> tuple[Any, ...]:
    from transformers import EncoderDecoderCache

    layers = [caches[k : k + 4] for k in range(0, len(caches), 4)]
    cache = EncoderDecoderCache.from_legacy_cache(layers)
    # Filling it copies every tensor, and that would be traced too.
    for k, layer in enumerate(layers):
        own, heard = (
            part.layers[k] for part in (cache.self_attention_cache, cache.cross_attention_cache)
        )
        own.keys, own.values, heard.keys, heard.values = layer
    # The cache holds all that the decoder needs of the encoder.
    encoded = caches[2].new_zeros(1, 1, _HEADS * _HEAD_WIDTH)
    # The library's own mask would be traced at a fixed length.
    mask = caches[0].new_zeros(1, 1, 1, caches[0].shape[2] + 1)
    state = model.model.decoder(token, mask, encoded, past_key_values=cache)
    grown = [x for layer in state.past_key_values.to_legacy_cache() for x in layer[:2]]
    return model.proj_out(state.last_hidden_state), *grown


def _detr(transformers: Any) -> Any:
    """With the library's own ResNet, as that of `timm` needs torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    backbone = transformers.ResNetConfig(out_features=["stage4"])
    options = {"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None}
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91, **options)
    weights = {}
    for key, value in load_file(hf_hub_download(REPOSITORIES["detr"], "model.safetensors")).items():
        for old, new in (
            (r"model\.(conv|bn)1", r"model.embedder.embedder.\1"),
            (r"layer(\d)\.(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.{m[2]}"),
            (r"\.(conv|bn)(\d)", lambda m: f".layer.{int(m[2]) - 1}.{m[1]}"),
            (r"downsample\.(\d)", lambda m: "shortcut." + ("conv", "bn")[int(m[1])]),
            (r"\.conv\.", ".convolution."),
            (r"\.bn\.", ".normalization."),
        ):
            key = re.sub(old, new, key)
        weights[key] = value
    model = transformers.DetrForObjectDetection(config)
    model.load_state_dict(weights)
    return model


def export(name: str, path: Path) -> None:
    import torch
    import transformers

    kind, call = {
        "whisper_encoder": ("WhisperModel", lambda model, x: model.encoder(x)[0]),
        "whisper_decoder": ("WhisperForConditionalGeneration", _decode),
        "vit": ("ViTForImageClassification", lambda model, x: model(x).logits),
        "detr": ("DetrForObjectDetection", lambda model, x: model(x)[:2]),
    }[name]

    class Exported(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            load = getattr(transformers, kind).from_pretrained
            self.net = _detr(transformers) if name == "detr" else load(REPOSITORIES[name])

        def forward(self, *inputs: Any) -> Any:
            return call(self.net, *inputs)

    example = feed(name, {"whisper_decoder": 7, "detr": 256}.get(name, 1))
    torch.onnx.export(
        Exported().eval(),
        tuple(map(torch.from_numpy, example.values())),
        path,
        input_names=list(example),
        dynamic_axes={port: _dynamic_axes(name, port) for port in example},
        dynamo=False,
    )

"""Each case: npugen's call, and what a peer needs to know to do the same."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.workloads import Array


@dataclass(frozen=True)
class Case:
    """`kind` names the peers' function, which gets the arrays and `options`."""

    operator: str
    kind: str
    data: dict[str, Array]
    weights: dict[str, Array]
    multiply_adds: int
    attrs: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    format: str | None = None


def _normal(*shape: int, scale: float = 1.0) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def _linear(m: int, k: int, n: int, dtype: Any = np.float32, gelu: bool = False) -> Case:
    weights = {"weight": _normal(n, k, scale=k**-0.5).astype(dtype), "bias": _normal(n)}
    name, data = "linear_gelu" if gelu else "linear", {"x": _normal(m, k)}
    return Case(name, "linear", data, weights, m * k * n, options={"gelu": gelu})


def _int4(m: int, k: int, n: int) -> Case:
    packed = np.random.default_rng(0).integers(0, 256, (n, k // 2), np.uint8)
    weights = {"weight": packed, "scale": np.abs(_normal(n, k // 128, scale=0.004))}
    return Case("linear_int4", "linear_int4", {"x": _normal(m, k)}, weights, m * k * n)


def _int8(m: int, k: int, n: int) -> Case:
    x, weight = (np.random.default_rng(at).integers(-128, 128, (at, k), np.int8) for at in (m, n))
    return Case("linear_int8", "linear_int8", {"x": x}, {"weight": weight}, m * k * n)


def _loss(m: int, k: int, words: int) -> Case:
    data = {"x": _normal(m, k), "target": np.random.default_rng(0).integers(0, words, m)}
    weights = {"weight": _normal(words, k, scale=k**-0.5)}
    return Case("linear_loss", "linear_loss", data, weights, m * k * words)


def _conv(
    image: tuple[int, ...], outputs: int, size: int, format: str | None = None, **given: int
) -> Case:
    channels, *sides = image
    options = {"stride": 1, "dilation": 1, "groups": 1} | given
    options.setdefault("padding", size // 2 * options["dilation"])
    kernel = (channels // options["groups"], *[size] * len(sides))
    weights = {"weight": _normal(outputs, *kernel, scale=prod(kernel) ** -0.5)}
    weights["bias"] = _normal(outputs)
    work = outputs * prod(kernel) * prod(side // options["stride"] for side in sides)
    name, attrs = {
        1: ("conv1d", {"dilation": options["dilation"]}),
        2: ("conv", {x: [options[x]] * 2 for x in ("stride", "padding", "dilation")}),
        3: ("conv3d", {}),
    }[len(sides)]
    data = {"x": _normal(1, *image)}
    return Case(name, "conv", data, weights, work, attrs, options | {"format": format}, format)


def _upsample(image: tuple[int, ...], outputs: int, stride: int) -> Case:
    channels, *sides = image
    kernel, options = [2 * stride] * len(sides), {"stride": stride, "padding": stride // 2}
    weights = {"weight": _normal(channels, outputs, *kernel, scale=channels**-0.5)}
    weights["bias"] = _normal(outputs)
    work, attrs = prod(image) * outputs * prod(kernel), options if len(sides) == 1 else {}
    data = {"x": _normal(1, *image)}
    return Case(f"upsample{len(sides)}d", "upsample", data, weights, work, attrs, options)


def _attention(heads: int, groups: int, queries: int, keys: int, size: int, causal: bool) -> Case:
    k, v = _normal(2, 1, groups, keys, size)
    data, attrs = {"q": _normal(1, heads, queries, size), "k": k, "v": v}, {"causal": causal}
    work = heads * queries * keys * size * (1 if causal else 2)
    return Case("attention", "attention", data, {}, work, attrs, attrs)


CASES: dict[str, Callable[[], Case]] = {
    "linear_bert": partial(_linear, 128, 768, 2304),
    "linear_gelu": partial(_linear, 384, 768, 3072, gelu=True),
    "linear_odd": partial(_linear, 197, 1001, 503),
    "linear_prefill": partial(_linear, 64, 4096, 4096),
    "linear_8_rows": partial(_linear, 8, 4096, 4096),
    "linear_1_row": partial(_linear, 1, 4096, 4096),
    "bfloat16_1_row": partial(_linear, 1, 576, 49152, ml_dtypes.bfloat16),
    "float16_4_rows": partial(_linear, 4, 4096, 11008, np.float16),
    "int4_1_row": partial(_int4, 1, 4096, 4096),
    "int8": partial(_int8, 128, 768, 3072),
    "linear_loss": partial(_loss, 128, 576, 49152),
    "conv_3x3": partial(_conv, (64, 56, 56), 64, 3),
    "conv_3x3_deep": partial(_conv, (512, 7, 7), 512, 3),
    "conv_3x3_nhwc": partial(_conv, (128, 28, 28), 128, 3, "NHWC"),
    "conv_1x1": partial(_conv, (256, 56, 56), 64, 1),
    "conv_1x1_deep": partial(_conv, (256, 14, 14), 1024, 1),
    "conv_stem": partial(_conv, (3, 224, 224), 64, 7, stride=2),
    "conv_strided": partial(_conv, (128, 56, 56), 128, 3, stride=2),
    "conv_grouped": partial(_conv, (512, 14, 14), 512, 3, groups=32),
    "conv_patches": partial(_conv, (3, 224, 224), 768, 16, stride=16, padding=0),
    "conv_1d": partial(_conv, (128, 4001), 128, 7, dilation=3),
    "conv_3d": partial(_conv, (32, 16, 32, 32), 32, 3),
    "transposed_1d": partial(_upsample, (256, 500), 128, 8),
    "transposed_2d": partial(_upsample, (128, 32, 32), 64, 2),
    "attention_vit": partial(_attention, 12, 12, 197, 197, 64, False),
    "attention_speech": partial(_attention, 8, 8, 1500, 1500, 64, False),
    "attention_prefill": partial(_attention, 16, 4, 1024, 1024, 128, True),
    "attention_1_token": partial(_attention, 32, 8, 1, 2048, 128, False),
}

"""What is timed. Each peer implements an `operator` under that name, with the same arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

SIZES = ("cache", "memory")
BOX_SCALES = (10.0, 10.0, 5.0, 5.0)
# Large inputs repeat after this many values, which is much quicker than drawing them all.
_PERIOD = 1_000_003


@dataclass(frozen=True)
class Workload:
    """`inputs(n)` draws the arguments. `n` has a value for each of the two `SIZES`."""

    operator: str
    inputs: Callable[[int], list[Array]]
    n: tuple[int, int]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    bytes_read: Callable[..., int] = lambda *inputs: sum(x.nbytes for x in inputs)
    # The share of results that may differ from NumPy's, where rounding breaks near ties.
    ties: float = 0

    def draw(self, size: str) -> list[Array]:
        return self.inputs(self.n[SIZES.index(size)])


def normal(*shape: int, seed: int = 0, dtype: DTypeLike = np.float32) -> Array:
    count = int(np.prod(shape))
    values = np.random.default_rng(seed).standard_normal(min(count, _PERIOD), np.float32)
    return np.resize(values.astype(dtype), shape)


def normals(*shapes: tuple[int, ...], dtype: DTypeLike = np.float32) -> list[Array]:
    return [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


def integers(stop: int, *shape: int, dtype: DTypeLike = np.int64) -> Array:
    return np.random.default_rng(0).integers(0, stop, shape, np.dtype(dtype).type)


def _images(n: int) -> list[Array]:
    mean, std = np.array([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]], np.float32)
    return [integers(256, n, 224, 224, 3, dtype=np.uint8), mean, std]


def _rotations(n: int) -> list[Array]:
    angles = normal(256, 64)
    return [normal(n, 256, 128), np.cos(angles), np.sin(angles)]


def _optimiser_state(n: int) -> list[Array]:
    *signed, v = normals(*[(n,)] * 4)
    return [*signed, np.abs(v)]


def _frame(n: int) -> list[Array]:
    return [integers(256, *shape, dtype=np.uint8) for shape in [(2 * n, 1280), (n, 640, 2)]]


def boxes(n: int, seed: int) -> Array:
    corners, sizes = np.split(normal(n, 4, seed=seed), 2, axis=1)
    return np.hstack([corners, corners + np.abs(sizes) + 1])


def _quantised(n: int) -> list[Array]:
    return [integers(256, n, 128, dtype=np.uint8), normal(n), integers(256, n, dtype=np.uint8)]


def _distributions(n: int) -> list[Array]:
    weights = map(np.exp, normals((n, 1000), (n, 1000)))
    return [x / x.sum(1, keepdims=True) for x in weights]


def _layers(n: int) -> list[Array]:
    return [integers(256, n, 640, channels, dtype=np.uint8) for channels in (4, 3)]


def _tokens(n: int) -> list[Array]:
    words = 128 * n
    return [integers(words, n, 128), *normals((words, 384), (128, 384), (384,), (384,))]


def _sums(n: int) -> list[Array]:
    sums, bias = ((x * 4000).astype(np.int32) for x in normals((n, 1024), (1024,)))
    return [sums, bias, np.abs(normal(1024, seed=2)) / 100]


def _sentences(n: int) -> list[Array]:
    return [normal(n, 128, 384), (np.arange(128) <= integers(128, n, 1)).astype(np.float32)]


def _dense_layer(n: int) -> list[Array]:
    x, weight, bias = normals((n, 256), (256, 512), (512,))
    return [x, weight / 16, bias]


WORKLOADS = {
    "pair": Workload("pair", lambda n: normals((n, 1024), (n, 1024)), (128, 16384)),
    "argmax_rows": Workload("argmax", lambda n: normals((n, 1024)), (512, 65536)),
    "argmax_columns": Workload("argmax_columns", lambda n: normals((n, 1024)), (512, 65536)),
    "argmax_all": Workload("argmax", lambda n: normals((n,)), (2**19, 2**26)),
    "mean_var": Workload("mean_var", lambda n: normals((n, 1024)), (512, 65536)),
    "softmax_short": Workload("softmax", lambda n: normals((n, 128)), (1536, 262144)),
    "softmax_long": Workload("softmax", lambda n: normals((n, 32768)), (8, 1024)),
    "add_layer_norm": Workload(
        "add_layer_norm", lambda n: normals((n, 768), (n, 768), (768,), (768,)), (512, 28672)
    ),
    "rms_norm_bf16": Workload(
        "rms_norm", lambda n: normals((n, 4096), (4096,), dtype=ml_dtypes.bfloat16), (128, 12288)
    ),
    "swiglu": Workload("swiglu", lambda n: normals((n, 1024), (n, 1024)), (256, 20480)),
    "rope": Workload("rope", _rotations, (8, 1024)),
    "decode_bbox_v2": Workload(
        "decode_bbox_v2",
        lambda n: normals((n, 4), (n, 4)),
        (51152, 5_000_000),
        attrs={"scales": BOX_SCALES},
    ),
    "normalize_image": Workload("normalize_image", _images, (4, 320)),
    "to_blocked": Workload("to_blocked", lambda n: normals((n, 64, 56, 56)), (2, 160)),
    "embedding_bag": Workload(
        "embedding_bag",
        lambda n: [normal(16 * n, 64), integers(16 * n, n, 16)],
        (512, 65536),
        bytes_read=lambda table, ids: ids.nbytes + ids.size * table[0].nbytes,
    ),
    "depthwise_conv": Workload(
        "depthwise_conv", lambda n: normals((n, 64, 56, 56), (64, 3, 3), (64,)), (2, 160)
    ),
    "nearest_centroid_3": Workload(
        "nearest_centroid", lambda n: normals((n, 3), (32, 3)), (16384, 6_000_000), ties=1e-3
    ),
    "nearest_centroid_128": Workload(
        "nearest_centroid", lambda n: normals((n, 128), (64, 128)), (2048, 393216), ties=1e-3
    ),
    "matmul_gelu": Workload("matmul_gelu", _dense_layer, (256, 49152)),
    "instance_norm": Workload(
        "instance_norm", lambda n: normals((n, 64, 56, 56), (64,), (64,)), (2, 160)
    ),
    "cross_entropy": Workload(
        "cross_entropy", lambda n: [normal(n, 1000), integers(1000, n)], (512, 65536)
    ),
    "max_pool": Workload("max_pool", lambda n: normals((n, 32, 112, 112)), (2, 128)),
    "quantize_rows": Workload(
        "quantize_rows", lambda n: normals((n, 1024)), (512, 53248), ties=1e-3
    ),
    "response_norm": Workload("response_norm", lambda n: normals((n, 96, 55, 55)), (1, 110)),
    "nv12_to_rgb": Workload("nv12_to_rgb", _frame, (180, 23040)),
    "batch_norm": Workload(
        "batch_norm", lambda n: normals((n, 1024), (1024,), (1024,)), (256, 32768)
    ),
    "lstm_cell": Workload("lstm_cell", lambda n: normals((n, 2048), (n, 512)), (128, 18432)),
    "adam_step": Workload("adam_step", _optimiser_state, (2**17, 9_000_000)),
    "top_two": Workload("top_two", lambda n: normals((n, 1024)), (512, 65536)),
    "box_iou": Workload("box_iou", lambda n: [boxes(n, 0), boxes(1024, 1)], (512, 65536)),
    "cosine_similarity": Workload(
        "cosine_similarity", lambda n: normals((n, 768), (n, 768)), (384, 43520)
    ),
    "dequantize_groups": Workload("dequantize_groups", _quantised, (4096, 409600)),
    "huber_loss": Workload("huber_loss", lambda n: normals((n, 1000), (n, 1000)), (256, 32768)),
    "gated_residual": Workload(
        "gated_residual", lambda n: normals((n, 128, 28, 28), (n, 128), (n, 128, 28, 28)), (2, 216)
    ),
    "sobel": Workload("sobel", lambda n: normals((n + 2, 1282)), (240, 25600)),
    "kl_divergence": Workload("kl_divergence", _distributions, (256, 32768)),
    "space_to_depth": Workload("space_to_depth", lambda n: normals((n, 3, 224, 224)), (2, 216)),
    "global_response_norm": Workload(
        "global_response_norm", lambda n: normals((n, 196, 768), (768,), (768,)), (2, 216)
    ),
    "geglu": Workload("geglu", lambda n: normals((n, 2560)), (128, 16384)),
    "decibels": Workload("decibels", lambda n: normals((n, 257, 2)), (800, 86000)),
    "alpha_blend": Workload("alpha_blend", _layers, (360, 40000)),
    "embedding_norm": Workload(
        "embedding_norm",
        _tokens,
        (4, 640),
        bytes_read=lambda ids, words, *others: ids.nbytes + ids.size * words[0].nbytes,
    ),
    "upsample_add": Workload(
        "upsample_add", lambda n: normals((n, 32, 80, 80), (n, 32, 40, 40)), (1, 140)
    ),
    "requantize": Workload("requantize", _sums, (512, 53248)),
    "mean_pool": Workload("mean_pool", _sentences, (12, 1344)),
    "window_softmax": Workload(
        "window_softmax", lambda n: normals((n, 6, 49, 49), (6, 49, 49)), (16, 2304)
    ),
    "cost_volume": Workload(
        "cost_volume", lambda n: normals((n, 32, 48, 160), (n, 32, 48, 168)), (1, 116)
    ),
    # The compiler was not tuned on these two.
    "causal_conv": Workload(
        "causal_conv", lambda n: normals((n, 1536, 200), (1536, 4), (1536,)), (1, 108)
    ),
    "pixel_labels": Workload("pixel_labels", lambda n: normals((n, 21, 120, 160)), (1, 144)),
}

"""Optimise whole models, and time each beside ONNX Runtime and OpenVINO at other sizes.

The checkpoints need `transformers<5`. Install `openvino` with `--no-deps`, to leave out its
telemetry.
"""

import argparse
import shutil
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx

import npugen
from benchmarks import checkpoints, tables
from npugen.workflows.optimize import agreement, optimize
from npugen.workflows.optimize.feeds import Feed
from npugen.workflows.optimize.outcome import duration
from npugen.workflows.optimize.runner import Session
from npugen.workflows.timing import median_seconds

DOWNLOADS = {
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
# The size to profile at, then those to time at.
SIZES = {
    "kokoro": (40, 25, 60),
    "piper": (60, 35, 100),
    "minilm": (128, 48, 256),
    "whisper_encoder": (1, 2),
    "whisper_decoder": (32, 8, 200),
    "vit": (1, 2, 4),
    "detr": (480, 320, 640),
}


def race(calls: Sequence[Callable[[], object]], rounds: int, block: float) -> list[float]:
    """The seconds of each call, in its best block. Every other round goes in reverse.

    A session's threads spin for a while after a run, so single calls would slow each other.
    """
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(rounds):
        for k in range(len(calls))[:: -1 if turn % 2 else 1]:
            times[k].append(median_seconds(calls[k], block))
    return [min(each) for each in times]


def model_path(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), path)
    else:
        with warnings.catch_warnings(action="ignore"):
            checkpoints.export(name, path)
    return path


def feed(name: str, size: int, voice: Path | None) -> Feed:
    tokens = np.random.default_rng(size).integers(1, 100, (1, size))
    if name == "kokoro":
        assert voice is not None
        return {"input_ids": tokens, "style": np.load(voice)["style"], "speed": np.ones(1, "f")}
    if name == "piper":
        # With no noise, two runs can be compared.
        return {
            "input": tokens,
            "input_lengths": np.array([size]),
            "scales": np.array([0, 1, 0], "f"),
        }
    if name == "minilm":
        mask = np.ones_like(tokens)
        return {"input_ids": tokens + 2000, "attention_mask": mask, "token_type_ids": mask * 0}
    return checkpoints.feed(name, size)


def _openvino(path: Path, threads: int) -> Any:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    return openvino.Core().compile_model(path, "CPU", settings).create_infer_request()


def measure(name: str, folder: Path, voice: Path | None, rounds: int) -> float:
    """Prints a row for each size, and returns the model's mean gain."""
    path, out, (profiled, *others) = model_path(name, folder), folder / name, SIZES[name]
    if not (out / "report.html").exists():
        np.savez(folder / "feed.npz", allow_pickle=False, **feed(name, profiled, voice))
        optimize(path, out, inputs=[folder / "feed.npz"])
    onnx.checker.check_model(out / "model.onnx")
    original, fused = onnx.load(path), onnx.load(out / "model.onnx")
    threads = npugen.get_num_threads()
    count = sum(node.domain == "npugen" for node in fused.graph.node)
    theirs, plain = Session(original, threads), Session(original, threads, is_optimized=False)
    ours = Session(fused, threads, library=npugen.load(out / "generated") if count else None)
    stock, request = Session(fused, threads), _openvino(path, threads)
    gains = []
    for size in others:
        inputs = feed(name, size, voice)
        expected = theirs.run(inputs)
        results = (each.run(inputs) for each in (ours, stock, plain))
        errors = [agreement.error(result, expected, on_average=True) for result in results]
        infer = partial(request.infer, inputs, share_inputs=True, share_outputs=True)
        calls = [theirs.timed_call(inputs), ours.timed_call(inputs), infer]
        before, after, rival = race(calls, rounds, 0.1)
        gains.append(before / after)
        cells = [name, count, profiled, size, *map(duration, (before, rival, after))]
        cells += [f"{gains[-1]:.2f}x", *(f"{error:.0e}" for error in errors)]
        print(tables.line(map(str, cells)), flush=True)
    return geometric_mean(gains)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.optimize", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(SIZES)}")
    parser.add_argument(
        "--voice", type=Path, help="for Kokoro, an .npz with a real `style` of 1x256"
    )
    parser.add_argument(
        "--folder", type=Path, default=Path("build/optimize"), help="reused if there"
    )
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    names = options.models or [name for name in SIZES if name != "kokoro" or options.voice]
    if not set(names) <= SIZES.keys() or ("kokoro" in names and not options.voice):
        parser.error(f"the models are {', '.join(SIZES)}, and kokoro needs --voice")
    options.folder.mkdir(parents=True, exist_ok=True)
    times = ["ONNX Runtime", "OpenVINO", "npugen", "Speed"]
    errors = ["Error", "Without library", "Own error"]
    print(tables.head(["Model", "Fused", "Profiled at", "Timed at", *times, *errors]))
    gains = [measure(name, options.folder, options.voice, options.rounds) for name in names]
    print(f"\nGeometric mean: {geometric_mean(gains):.2f}x")


if __name__ == "__main__":
    main()

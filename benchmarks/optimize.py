"""Optimise whole models, and time each in ONNX Runtime at other sizes than it was profiled at."""

import argparse
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx

import npugen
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
    "decoder": (256, 100, 512),
    "convnext": (224, 160, 320),
    "postprocess": (500, 200, 900),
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
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*DOWNLOADS[name]))
    if not path.exists():
        from benchmarks.architectures import export

        with warnings.catch_warnings(action="ignore"):
            export(name, path)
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
    from benchmarks import architectures

    return architectures.feed(name, size)


def measure(name: str, folder: Path, voice: Path | None, rounds: int) -> None:
    path, out, (profiled, *others) = model_path(name, folder), folder / name, SIZES[name]
    if not (out / "report.html").exists():
        np.savez(folder / "feed.npz", allow_pickle=False, **feed(name, profiled, voice))
        optimize(path, out, inputs=folder / "feed.npz")
    original, fused = onnx.load(path), onnx.load(out / "model.onnx")
    threads = npugen.get_num_threads()
    count = sum(node.domain == "npugen" for node in fused.graph.node)
    theirs, plain = Session(original, threads), Session(original, threads, is_optimized=False)
    ours = Session(fused, threads, library=npugen.load(out / "generated") if count else None)
    for size in others:
        inputs = feed(name, size, voice)
        expected = theirs.run(inputs)
        errors = [
            agreement.error(each.run(inputs), expected, on_average=True) for each in (ours, plain)
        ]
        before, after = race([theirs.timed_call(inputs), ours.timed_call(inputs)], rounds, 0.1)
        cells = [name, count, profiled, size, duration(before), duration(after)]
        cells += [f"{before / after:.2f}x", *(f"{error:.0e}" for error in errors)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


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
    print("| Model | Fused | Profiled at | Timed at | Before | After | Speed | Error | Own error |")
    print("|---|" + "---:|" * 8)
    for name in names:
        measure(name, options.folder, options.voice, options.rounds)


if __name__ == "__main__":
    main()

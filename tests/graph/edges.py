"""One node at awkward values: as its table evaluates it, and as the formula that it lifts to."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from graphs import passes_of

from npugen.graph.fuse import fuse
from npugen.graph.inference import Inference
from npugen.graph.lift import Unliftable, fold_repeats, lift
from npugen.ir import compile_program, evaluate

INF, NAN = np.inf, np.nan
_SIZES = [0, 1e-30, 1e-10, 1e-4, 0.5, 1, 1.5, 2.5, 4, 9, 20, 50, 80, 120, 1e4, 1e10, 1e30, INF]
_FEWER = [0, 1e-30, 0.1, 0.5, 1, 2, 3, 1e30, INF]


@dataclass
class Case:
    """An input that is an array is fed, and any other is a constant.

    With `may_stay`, npugen may refuse to lift the node, so that the host goes on running it.
    """

    kind: str
    inputs: Sequence
    attrs: dict = field(default_factory=dict)
    opset: int = 23
    atol: float = 0
    is_signed: bool = True
    may_stay: bool = False


def values(dtype, few=False):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = np.array(_FEWER if few else _SIZES)
        with np.errstate(over="ignore"):
            return np.concatenate([sizes, -sizes, [NAN]]).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([n for n in (low, -7, -2, -1, 0, 1, 2, 7, high - 1, high) if n >= low], dtype)


def combinations(dtype, count):
    """`count` vectors, in which each value meets every other."""
    rows = itertools.product(values(dtype, few=count > 1), repeat=count)
    return list(np.array(list(rows), dtype).T.copy())


def rows(dtype):
    """A matrix that has each pair of values in a row, and a third between them."""
    a, b = combinations(dtype, 2)
    return np.stack([a, np.ones_like(a), b], axis=1)


def evaluated(graph, node, feed):
    inference = Inference(graph)
    inputs = [feed[t] if t in feed else inference.constant(t) if t else None for t in node.inputs]
    return inference.table.apply(node, inputs)


def lifted(graph, node, feed, before=()):
    """The outputs of the formula, which must also pass the check. None if there is no formula."""
    inference = Inference(graph)
    try:
        (family,) = fold_repeats([lift(inference, [*before, node], node.outputs)])
    except Unliftable:
        return None
    text = f"{family.operator_spec('it', '')}---\n{family.fusion_spec('it')}"
    (fusing,) = passes = passes_of(text, graph.framework)
    report = fuse(graph, passes, explain=True)
    assert len(report.fused) == 1, f"{report}\n{text}"
    operator, (call,) = fusing.operator, report.fused
    arrays = [feed[t] if t in feed else inference.constant(t) for t in call.inputs]
    program = compile_program(operator, operator.columns[0])
    inputs = dict(zip(operator.inputs, arrays, strict=True))
    return list(evaluate(program, inputs, call.attrs).values())


def differences(case, ours, theirs, feed):
    """Floats agree to a few roundings of each element, and in NaN, infinities and signed zeros."""
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return [f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"]
    same = ours == theirs
    if theirs.dtype.kind == "f":
        info = np.finfo(theirs.dtype)
        a, b = ours.astype(float), theirs.astype(float)
        rtol, atol = max(2e-5, 2 * float(info.eps)), max(case.atol, float(info.tiny))
        with np.errstate(over="ignore"):
            same = np.isclose(a, b, rtol, atol, equal_nan=True)
        if case.is_signed:
            same &= (a != 0) | (b != 0) | (np.signbit(a) == np.signbit(b))
    aligned = [x for x in feed.values() if x.ndim and x.shape[:1] == ours.shape[:1]]
    return [
        f"{ours[at]} for {theirs[at]} at {[x[at[0]].tolist() for x in aligned]}"
        for at in map(tuple, np.argwhere(~same))
    ]

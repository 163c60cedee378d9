"""What `optimize` concludes from timings. They are simulated, and seeded."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from npugen.workflows.optimize import agreement, trials, whole
from npugen.workflows.optimize.comparison import _critical_rank_sum, compare
from npugen.workflows.optimize.outcome import FeedOutcome, Outcome, Row

SEEDS = range(100)


def quiet(random):
    while True:
        yield 1 + 0.004 * random.random()


def jittery(random):
    while True:
        yield 1 + random.exponential(0.15)


def bursty(random):
    """Other work comes and goes, for a few blocks at a time, and the machine is seldom idle."""
    while True:
        load = random.choice([1, 1.3, 2], p=[0.1, 0.6, 0.3])
        for _ in range(random.integers(1, 12)):
            yield load * (1 + random.exponential(0.04))


def periodic(random):
    for load in itertools.cycle([1, 1.3]):
        yield load * (1 + 0.01 * random.random())


def stopwatches(machine, speedup, seed=0):
    loads = machine(np.random.default_rng(seed))
    return lambda block: 0.01 * next(loads), lambda block: 0.01 / speedup * next(loads)


def verdicts(machine, speedup, effort=whole.EFFORT):
    return [compare(*stopwatches(machine, speedup, seed), effort) for seed in SEEDS]


@pytest.mark.parametrize("machine", [quiet, jittery, bursty])
def test_small_real_gain_is_kept_and_measured(machine):
    found = verdicts(machine, 1.06)
    assert sum(each.shows_gain(1.02) for each in found) >= 98
    assert np.median([each.speedup for each in found]) == pytest.approx(1.06, abs=0.015)


@pytest.mark.parametrize("machine", [quiet, jittery, bursty, periodic])
def test_no_gain_is_seldom_taken_for_one(machine):
    assert sum(each.shows_gain(1.02) for each in verdicts(machine, 1.0)) <= 5
    assert not any(each.shows_gain(1.02) for each in verdicts(machine, 0.9))


def test_more_bouts_are_taken_only_while_it_is_unsure():
    def bouts(machine, speedup):
        return np.mean([len(each.before) for each in verdicts(machine, speedup)])

    assert bouts(quiet, 1.06) == bouts(quiet, 1.0) == 8
    assert bouts(jittery, 1.06) > 2 * bouts(jittery, 1.5)


@pytest.mark.parametrize("machine", [jittery, bursty])
def test_clear_winner_among_regions_is_not_lost(machine):
    assert sum(each.speedup > 1.1 for each in verdicts(machine, 1.3, trials.EFFORT)) >= 98


@pytest.mark.parametrize(
    ("count", "luck", "wanted"), [(8, 0.005, 0), (12, 0.025, 13), (30, 0.05, 151)]
)
def test_critical_values_are_those_of_wilcoxons_table(count, luck, wanted):
    assert _critical_rank_sum(count, luck) == wanted


class Host:
    """Stands in for ONNX Runtime: each model gives fixed outputs, and takes simulated times."""

    def __init__(self, clocks, optimized, plain, fused):
        self.clocks, self.outputs = clocks, (optimized, plain, fused)
        self.worker, self.detach = SimpleNamespace(close=list), lambda model: model

    def open(self, model, build=None, is_optimized=True, prepare=None):
        outputs = self.outputs[2 if build else 0 if is_optimized else 1]
        clock = self.clocks[bool(build)]
        return SimpleNamespace(run=lambda feed: outputs, stopwatch=lambda feed, is_bound: clock)


def judge(clocks, saved, outputs=([1.0],) * 3):
    runs = {0: SimpleNamespace(feed={})}
    survey = SimpleNamespace(graph=SimpleNamespace(model=None), runs=runs, other_feeds=[])
    row = Row("region", [], ["y"], "", saved, kept=1, saved_by_feed={0: saved})
    outcome = Outcome("m", {}, 1, [FeedOutcome({}, [])], [row])
    refusal = whole.WholeModel(survey, Host(clocks, *outputs)).refusal(None, "build", outcome)
    return refusal and refusal.reason, outcome


def test_claim_is_bounded_by_what_the_regions_saved():
    reason, _ = judge(stopwatches(quiet, 1.27), saved=0.005)
    assert reason == "the regions saved only 0.5% of the time"
    reason, outcome = judge(stopwatches(quiet, 1.27), saved=0.1)
    assert reason is None
    assert "1.11x as fast" in outcome.summary[0]
    assert "all its regions saved" in outcome.summary[1]
    assert "1.27x as fast" in judge(stopwatches(quiet, 1.27), saved=0.5)[1].summary[0]


def test_verdict_that_stays_open_says_so():
    def wild(random):
        while True:
            yield np.exp(random.normal())

    assert judge(stopwatches(wild, 1.0), saved=0.5)[0].startswith("200 timings left it between")


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.bool_])
@pytest.mark.parametrize("is_host_unsteady", [False, True])
def test_outputs_that_are_not_floats_must_agree_exactly(dtype, is_host_unsteady):
    right, wrong, other = np.zeros((3, 100_000), dtype)
    wrong[0], other[:9] = 1, is_host_unsteady
    outputs = [[np.ones(3, np.float16), each] for each in (right, other, wrong)]
    assert "differs in an integer" in judge(stopwatches(quiet, 2), 0.5, outputs)[0]
    assert judge(stopwatches(quiet, 2), 0.5, [*outputs[:2], outputs[0]])[0] is None


def test_one_unsteady_output_does_not_excuse_another():
    ones = np.ones(9, np.float32)
    outputs = [ones, ones], [ones * 2, ones], [ones, ones * 1.5]
    assert "off by 5.0e-01" in judge(stopwatches(quiet, 2), 0.5, outputs)[0]


def test_neighbouring_large_integers_differ():
    assert agreement.error([np.array([2**62])], [np.array([2**62 + 1])]) == np.inf

"""From the trials of all regions to the places that are kept, and to the rows that say so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from npugen.workflows.optimize.outcome import Row
from npugen.workflows.optimize.trials import EFFORT, Trial


def settle_overlaps(larger: Sequence[Trial], smaller: Sequence[Trial], fixed: set[str]) -> None:
    """Of winners that share nodes, those that save less get a fault. The `fixed` fusions stay."""
    rivals = [trial for trial in smaller if trial.wins or trial.fused.fusion in fixed]
    for trial in (trial for trial in larger if trial.wins):
        nodes = set(trial.region.nodes)
        inside = [rival for rival in rivals if not nodes.isdisjoint(rival.region.nodes)]
        names = {rival.fused.fusion for rival in inside}
        if names & fixed or sum(rival.saved for rival in inside) >= trial.saved:
            trial.fault = f"{', '.join(sorted(names))} saves more"
            continue
        for rival in inside:
            rival.fault = f"{trial.fused.fusion} saves more"


def judge(row: Row, trials: Sequence[Trial], reasons: list[str], is_divisible: bool) -> list[str]:
    """Fills in the row, and returns the places that win. If not divisible, all do or none."""
    faults = [trial.fault for trial in trials if trial.fault]
    if timings := [timing for trial in trials for timing in trial.timings.values()]:
        row.before, row.after = sum(t.before for t in timings), sum(t.after for t in timings)
        row.error = max(trial.error for trial in trials)
    # A fusion names its places by their tensors, and two branches may use one name.
    lost = {trial.fused.place for trial in trials if not trial.wins}
    winners = [trial for trial in trials if trial.fused.place not in lost]
    if not is_divisible:
        win = min((trial.effort.win for trial in trials), default=EFFORT.win)
        is_faster = bool(row.before and row.after and row.before > row.after * win)
        winners = list(trials) if is_faster and not faults else []
    row.kept, saved = len(winners), defaultdict[int, float](float)
    for number, timing in (item for trial in winners for item in trial.timings.items()):
        saved[number] += timing.saved
    row.saved_by_feed, row.saved = dict(saved), max(saved.values(), default=0)
    why = [*faults, *reasons, "not faster" if trials else "it matches nowhere"][0]
    if not winners:
        row.verdict = why
    else:
        row.verdict = "kept" if row.kept == len(row.places) else f"kept {row.kept}; otherwise {why}"
    return list(dict.fromkeys(trial.fused.place for trial in winners))

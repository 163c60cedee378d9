"""Simulated timings for `optimize`, so that no test depends on a real one."""

import math


def simulate_timings(
    monkeypatch, regions=2.0, model=2.0, weight=lambda tensor: 1.0, contractions=False
):
    """Models still run and are checked, but each fused region and the fused model are this many
    times as fast. `model` may be a list, of which each timing takes the last. In the profile,
    the node that makes a tensor takes `weight(tensor)` seconds. By default every region wins.

    To spare compiling, there is one target, and regions hold `contractions` only if asked.
    """
    from npugen.runtime.cpu import usable_targets
    from npugen.workflows.optimize import pipeline, profiles, runner, survey, trials

    def stopwatch(session, feed, *, is_bound):
        speedup = 1.0 if session.build is None else regions if is_bound else model
        seconds = 1e-3 / (speedup.pop() if isinstance(speedup, list) else speedup)
        return lambda block: seconds

    def profile(*arguments):
        return [
            profiles.Profile(
                [x._replace(seconds=weight(x.tensor)) for x in each.steps], each.present
            )
            for each in profiles.profile(*arguments)
        ]

    monkeypatch.setattr(runner.IsolatedSession, "stopwatch", stopwatch)
    monkeypatch.setattr(survey, "profile", profile)
    monkeypatch.setattr(trials, "median_seconds", lambda call, duration: 0.0)
    monkeypatch.setattr(pipeline, "own_targets", lambda: usable_targets()[:1])
    monkeypatch.setattr(pipeline, "_LEAST_SHARE", 0)
    monkeypatch.setattr(pipeline, "_LEAST_LONE_SHARE", 0)
    monkeypatch.setattr(pipeline, "_LEAST_SHARE_OF_CONTRACTIONS", 0 if contractions else math.inf)

"""Simulated timings for `optimize`, so that no test depends on a real one."""


def simulate_timings(monkeypatch, regions=2.0, model=2.0, weight=lambda tensor: 1.0):
    """Models still run and are checked, but each fused region and the fused model are this many
    times as fast. `model` may be a list, of which each attempt takes the last. In the profile,
    the node that makes a tensor takes `weight(tensor)` seconds. By default every region wins.
    """
    from npugen.workflows.optimize import pipeline, runner

    def stopwatch(session, feed, *, is_bound):
        speedup = 1.0 if session.build is None else regions if is_bound else model
        seconds = 1e-3 / (speedup.pop() if isinstance(speedup, list) else speedup)
        return lambda block: seconds

    def profile(*arguments):
        measured = runner.profile(*arguments)
        return runner.Profile({t: weight(t) for t in measured.seconds}, measured.present)

    monkeypatch.setattr(runner.IsolatedSession, "stopwatch", stopwatch)
    monkeypatch.setattr(pipeline, "profile", profile)
    monkeypatch.setattr(pipeline, "_LEAST_SHARE", 0)
    monkeypatch.setattr(pipeline, "_LEAST_LONE_SHARE", 0)

"""A script that turns .pyx files into C, so that Cython starts up only once.

Each line of input is a path, and each line of output the errors, if any, both as JSON.
"""

import contextlib
import gc
import io
import json
import signal
import sys
import traceback
from pathlib import Path


def _expect_ascii_names() -> None:
    """Kernels have no others, and a scanner for all of Unicode takes half of Cython's start."""
    from Cython.Compiler import Lexicon

    vars(Lexicon).update(
        unicode_start_ch_any="_",
        unicode_start_ch_range="AZaz",
        unicode_continuation_ch_any="_",
        unicode_continuation_ch_range="09",
    )


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The end of the input is what ends it.
    gc.disable()  # Collecting would take a third of the time.
    _expect_ascii_names()
    import Cython.Compiler.ParseTreeTransforms  # noqa: F401 (the slow part of starting up)
    from Cython.Compiler.Main import CompilationOptions, compile_single, default_options

    gc.freeze()
    for line in sys.stdin:
        messages = io.StringIO()
        with contextlib.redirect_stderr(messages), contextlib.redirect_stdout(messages):
            try:
                options = CompilationOptions(default_options, language_level=3)
                source = Path(json.loads(line))
                failed = compile_single(str(source), options, source.stem).num_errors
            except Exception:
                traceback.print_exc()
                failed = True
        print(json.dumps(messages.getvalue() if failed else None), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()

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


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The end of the input is what ends it.
    gc.disable()  # Collecting would take a third of the time.
    import Cython.Compiler.ParseTreeTransforms  # noqa: F401 (the slow part of starting up)
    from Cython.Compiler.Main import CompilationOptions, compile_single, default_options

    gc.freeze()
    for line in sys.stdin:
        messages = io.StringIO()
        with contextlib.redirect_stderr(messages), contextlib.redirect_stdout(messages):
            try:
                options = CompilationOptions(default_options, language_level=3)
                failed = compile_single(json.loads(line), options, "kernel").num_errors
            except Exception:
                traceback.print_exc()
                failed = True
        print(json.dumps(messages.getvalue() if failed else None), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()

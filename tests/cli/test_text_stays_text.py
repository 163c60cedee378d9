"""Whatever a spec calls things, and whatever its texts hold, the build is right."""

import json
from pathlib import Path

import numpy as np
import pytest

import npugen

TEXT = 'say """hi""" \'\'\' */ {{ 7 * 7 }} {% raw %} %s\\\nimport os\n#include <x> ??/ é\0'
SPEC = {
    "reducer": "struct",
    "doc": TEXT,
    "state": ["long", "NULL"],
    "identity": "long, NULL = 0, 1",
    "combine": "cdef = a.long + b.long\nlong, NULL = cdef, a.NULL * b.NULL",
    "laws": ["associative"],
}
OPERATOR = {
    "op": "main",
    "doc": TEXT,
    "inputs": {
        "int": {"shape": ["EOF", "NAN"], "dtype": "float32", "doc": TEXT},
        "cos": {"shape": ["NAN"], "dtype": "int"},
        "self": {"shape": ["NAN"], "dtype": "int"},
    },
    "outputs": {
        "double": {"shape": ["EOF"], "dtype": "int"},
        "Double": {"shape": [], "dtype": "int"},
    },
    "attrs": {
        "cdef": {"type": "float", "default": 2, "doc": TEXT},
        "errno": {"type": "list_int", "default": [1, 2]},
    },
    "requires": ['(cdef  # """ */ {{ x }} %s \\\n > 0)'],
    "compute": """
        # */ {{ x }} \"\"\"
        nogil[void, include] = int[void, include] * cos(cos[include]) * cdef + self[include]
        double[void], _ = struct((nogil[void, sizeof], 1) for sizeof in NAN)
        Double = sum(errno[print] for print in len(errno))
    """,
}


def test_reserved_names_and_hostile_text(cli):
    path = Path('ops/a "b"\n* {{ c }}.yaml')
    path.parent.mkdir()
    path.write_text("\n---\n".join(json.dumps(spec) for spec in (SPEC, OPERATOR)))
    cli("build", "--for", "onnxruntime")
    assert sorted(path.name for path in Path().iterdir()) == ["generated", "ops"]
    main = npugen.load("generated").main
    assert main.__doc__.startswith(TEXT)
    x, angles = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([0, 1, 2])
    sums, total = main(x, cos=angles, self=angles, errno=[3, 4])
    np.testing.assert_allclose(sums, (x * np.cos(angles) * 2 + angles).sum(1), rtol=1e-5)
    assert total == 7
    with pytest.raises(ValueError, match=r"\*/ \{\{ x \}\} %s"):
        main(x, angles, angles, cdef=0)

"""Where the schemas, templates and bundled specs are, in a wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]

SCHEMAS = _ROOT / "schemas"
TEMPLATES = _ROOT / "templates"
HEADERS = TEMPLATES / "include"
OPS = _ROOT / "ops"

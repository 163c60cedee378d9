"""Where the schemas, templates and bundled specs are, in a wheel or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parents[1]

SCHEMAS = _ROOT / "schemas"
TEMPLATES = _ROOT / "templates"
HEADERS = TEMPLATES / "include"
OPS = _ROOT / "ops"

"""The command line that the benchmarks share."""

import argparse
from collections.abc import Collection


def parse_with_cases(parser: argparse.ArgumentParser, cases: Collection[str]) -> argparse.Namespace:
    """In the result, `cases` has those whose names hold a given word, or all of them."""
    parser.add_argument("cases", nargs="*", help=f"parts of these names: {', '.join(cases)}")
    options = parser.parse_args()
    options.cases = [x for x in cases if any(word in x for word in options.cases or [""])]
    if not options.cases:
        parser.error("no case has such a name")
    return options

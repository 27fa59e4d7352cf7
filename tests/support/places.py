"""Where the tests find their files."""

from pathlib import Path

SUPPORT = Path(__file__).parent
CASES = SUPPORT.parent / "cases"
PROJECT = SUPPORT.parents[1]
REAL_TRACES = PROJECT.parent / "shared" / "traces"

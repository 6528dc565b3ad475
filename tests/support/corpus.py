"""The corpus holds other people's data, so it lives beside the checkout."""

import os
import sys
from pathlib import Path

import pytest

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"


def corpus(relative):
    """Return a path in the corpus. Without one, skip the test (or the whole file), but fail in CI."""
    if not CORPUS.is_dir():
        reason = "the test corpus is not at ../shared/corpus"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)
    if "PYTEST_CURRENT_TEST" in os.environ:
        file_coverage_under("corpus")
    return CORPUS / relative


def file_coverage_under(context):
    """`make coverage` counts only the empty context, so that its figure is the same with the corpus and without."""
    if "coverage" in sys.modules and (measurement := sys.modules["coverage"].Coverage.current()):
        measurement.switch_context(context)

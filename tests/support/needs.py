import importlib.util
import os

import pytest


def missing(advice):
    """Skip for want of a program. In CI, which installs them all, that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(advice)
    pytest.skip(advice)


def need_module(name, package):
    if importlib.util.find_spec(name) is None:
        missing(f"install {package}")

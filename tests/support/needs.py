import importlib.util
import os
import sys

import pytest


def missing(advice):
    """Skip for want of a program. In CI, which installs them all, that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(advice)
    pytest.skip(advice)


def need_module(name, package):
    if importlib.util.find_spec(name) is None:
        missing(f"install {package}")


def need_hermes():
    if sys.version_info >= (3, 14):
        pytest.skip("hermes-agent 0.19.0 does not install on this Python")
    need_module("hermes_cli", "hermes-agent")

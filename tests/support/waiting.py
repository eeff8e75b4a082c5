import time


def eventually(condition):
    """Wait for what a background thread will do. The deadline only keeps a failure finite."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)

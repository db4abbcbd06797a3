import time


def wait_for(probe, what, timeout=300, pause=0.05):
    """The probe's first true answer. The timeout only keeps a broken run from hanging."""
    deadline = time.monotonic() + timeout
    while not (answer := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what} after {timeout} s.")
        time.sleep(pause)
    return answer

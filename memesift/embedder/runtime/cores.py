"""How many cores this process may use."""

import os


def cores() -> int:
    """Count the cores within this process's affinity and its container's quota.

    OMP_NUM_THREADS, which a Ray worker sets, can lower that.
    """
    import joblib

    present = int(joblib.cpu_count())
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal():
        return max(1, min(present, int(asked)))
    return present

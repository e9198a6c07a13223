"""How many cores this process may use."""

import os


def cores() -> int:
    """Within its affinity and its container's quota, or fewer if OMP_NUM_THREADS says so, as in a Ray worker."""
    import joblib

    present = int(joblib.cpu_count())
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(present, int(asked))) if asked.isdecimal() else present

"""The commands behind the figures of docs/evidence.md. Run one from the checkout: python -m bench.accuracy.heads"""

import memesift  # noqa: F401  # It turns other libraries' telemetry off, which works only before they are imported.

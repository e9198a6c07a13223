"""Count what the service does, for Prometheus to fetch."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class ServiceMetrics:
    """These are one service's counters. They have their own registry, so that a process can run several services."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        self.requests = Counter("memesift_requests", "Replies", ["route", "status"], registry=registry)
        self.seconds = Histogram("memesift_request_seconds", "Time to reply", ["route"], registry=registry)
        self.decisions = Counter("memesift_decisions", "Results of /score", ["decision"], registry=registry)
        self.batches = Histogram(
            "memesift_batch_size", "Memes at once", buckets=(1, 2, 4, 8, 16, 32), registry=registry
        )
        self.waiting = Gauge("memesift_waiting", "Memes queued for /score", registry=registry)

"""What the service counts, for Prometheus to fetch."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class ServiceMetrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        self.requests = Counter("memesift_requests", "Replies", ["route", "status"], registry=own)
        self.seconds = Histogram("memesift_request_seconds", "Time to reply", ["route"], registry=own)
        self.decisions = Counter("memesift_decisions", "Results of /score", ["decision"], registry=own)
        self.batches = Histogram("memesift_batch_size", "Memes at once", buckets=(1, 2, 4, 8, 16, 32), registry=own)
        self.waiting = Gauge("memesift_waiting", "Memes queued for /score", registry=own)

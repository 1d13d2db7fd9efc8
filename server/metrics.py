"""What `/metrics` reports. No label holds anything that a client typed."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        self.seconds = Histogram(
            "rejoinder_request_seconds", "HTTP latency.", ["route"], buckets=SECONDS, registry=own
        )
        self.errors = Counter(
            "rejoinder_errors", "HTTP responses of 400 and up.", ["route", "status"], registry=own
        )
        self.queue = Gauge("rejoinder_queue_depth", "Waiting requests.", ["family"], registry=own)
        self.tokens = Counter(
            "rejoinder_tokens",
            "Tokens of prompts, and of distinct candidates.",
            ["model", "kind"],
            registry=own,
        )

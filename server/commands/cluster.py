"""Serve the API from several replicas, with Ray Serve."""

import os
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from server.commands.options import open_engine
from server.commands.serve import KEY_VARIABLE, add_server_options, api_key, open_app
from server.errors import RejoinderError

# Ray's own queue would hide an overload from ours, which answers it with Retry-After.
UNQUEUED = 10_000
DRAIN_SECONDS = 120


def add_options(parser: ArgumentParser) -> None:
    add_server_options(parser)
    add = parser.add_argument
    add("--replicas", metavar="N", type=positive, default=2, help="default: %(default)s")
    add("--cpus", metavar="N", type=positive, default=1, help="that Ray reserves for each replica")
    add("--address", help="of a running Ray cluster; else one starts on this machine's loopback")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def start_ray(options: Namespace) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not options.address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: loopback alone
        os.environ["RAY_AUTH_MODE"] = "token"  # but each replica has a port on every address
    import ray
    from ray._private.node import Node

    if options.address:
        ray.init(options.address)
        return
    # Even with the dashboard and usage reports off, this process would ask the cloud providers'
    # metadata services where it is running.
    with patch.object(Node, "start_api_server"):
        ray.init("local", num_cpus=options.replicas * options.cpus, include_dashboard=False)


def run(options: Namespace) -> None:
    if not find_spec("ray"):
        raise RejoinderError('This command needs Ray. Install it with: pip install ".[ray]"')
    key = api_key()
    # Faults show here and not in a replica's log, and all replicas get the same default.
    options.model = open_engine(options).default
    options.models = Path(options.models).resolve()
    options.backbone = [Path(folder).resolve() for folder in options.backbone]
    start_ray(options)
    from ray import serve

    replicas = serve.deployment(
        name="rejoinder",
        num_replicas=options.replicas,
        max_ongoing_requests=UNQUEUED,
        graceful_shutdown_timeout_s=DRAIN_SECONDS,
        ray_actor_options={
            "num_cpus": options.cpus,
            "runtime_env": {"env_vars": {KEY_VARIABLE: key}} if key else None,
        },
    )(serve.ingress(lambda: open_app(options)[0])())
    quiet = {"enable_access_log": False}
    serve.start(http_options={"host": options.host, "port": options.port}, logging_config=quiet)
    serve.run(replicas.bind(), name="rejoinder", logging_config=quiet)
    print(f"{options.replicas} replicas at http://{options.host}:{options.port}", file=sys.stderr)

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    stop.wait()
    serve.delete("rejoinder")  # lets requests in flight finish

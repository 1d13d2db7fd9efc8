"""Two replicas under Ray Serve, on loopback."""

import ipaddress
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from benchmarks.serving import server_process
from tests.serving import LONG, eventually

AUTH = ("", "key")
TOKENS = 'rejoinder_tokens_total{kind="generated"'


def test_replicas_agree_with_one_process_and_outlive_a_kill(models, engine, monkeypatch):
    monkeypatch.setenv("REJOINDER_API_KEY", AUTH[1])
    with server_process("--models", str(models), command="cluster") as (url, pid):
        family = psutil.Process(pid)

        def replicas():
            return [p for p in family.children(True) if "ServeReplica" in " ".join(p.cmdline())]

        def ask(seed):
            body = {"message": "Hi", "seed": seed}
            return httpx.post(f"{url}/respond", json=body, auth=AUTH, timeout=60)

        def answers():
            with ThreadPoolExecutor(4) as pool:
                return [answer.json() for answer in pool.map(ask, range(40))]

        def counted():
            """Each replica has its own count of tokens."""
            pages = (httpx.get(f"{url}/metrics", auth=AUTH).text for _ in range(30))
            return {line for page in pages for line in page.splitlines() if line.startswith(TOKENS)}

        def both_have_answered():
            """One round may not show it: Ray routes at random, and the counts can be equal."""
            assert answers() == expected
            return len(counted()) == 2

        expected = [engine.respond("Hi", seed=seed).model_dump() for seed in range(40)]
        eventually(lambda: len(replicas()) == 2 and ask(0).status_code == 200)
        eventually(both_have_answered)
        assert httpx.get(f"{url}/models").status_code == 401
        ours = [family, *family.children(True)]
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in ours)
        others = set(ours) - set(replicas())
        bound = {c.laddr.ip for p in others for c in p.net_connections() if c.status == "LISTEN"}
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in bound)

        victim = replicas()[0]
        victim.kill()
        eventually(lambda: not victim.is_running() or victim.status() == psutil.STATUS_ZOMBIE)
        assert answers() == expected

        body = LONG | {"stream": True}
        with httpx.stream("POST", f"{url}/simulate", json=body, auth=AUTH, timeout=60) as response:
            lines = response.iter_lines()
            next(lines)
            family.send_signal(signal.SIGTERM)
            assert len(list(lines)) == 50
        eventually(lambda: family.status() == psutil.STATUS_ZOMBIE)

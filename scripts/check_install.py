"""Install Rejoinder as a user would, in a new environment outside the checkout, and serve it.

    python scripts/check_install.py wheel | git | docker

`docker` runs the Dockerfile's own install, start and health commands, without a container.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import venv
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

ROOT = Path(__file__).resolve().parent.parent
MAX_WHEEL_BYTES = 70e6
START_SECONDS = 600  # the first start downloads a backbone
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)


def from_dockerfile(pattern: str) -> str:
    return str(re.findall(pattern, DOCKERFILE, re.MULTILINE)[0])


def install(kind: str, folder: Path) -> None:
    if kind == "git":
        run("pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    elif kind == "docker":
        source = folder / "src"
        source.mkdir()
        for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        run(*from_dockerfile(r"^RUN (pip .*) \\").replace("/src", str(source)).split(), "--quiet")
    else:
        run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        print(f"The wheel has {wheel.stat().st_size / 1e6:.1f} MB.")
        assert wheel.stat().st_size < MAX_WHEEL_BYTES
        run("pip", "install", "--quiet", "--no-compile", wheel)
    run("python", "-c", "import importlib.util as u; assert not u.find_spec('torch')")


def check_serving(port: int) -> None:
    def fetch(path: str, body: object = None) -> bytes:
        data, headers = body and json.dumps(body).encode(), {"content-type": "application/json"}
        with urlopen(Request(f"http://127.0.0.1:{port}{path}", data, headers)) as response:  # type: ignore[arg-type]
            return bytes(response.read())

    listing = json.loads(fetch("/models"))
    for model in listing["models"]:
        if model["family"] == "paper" or model["name"] == listing["default"]:
            body = {"message": "I finally got the job!", "model": model["name"], "seed": 1}
            print(f"{model['name']}: {json.loads(fetch('/respond', body))['reply']}")
    script = re.findall(r'src="\.?(/assets/[^"]+\.js)"', fetch("/").decode())[0]
    assert fetch(script)
    assert b"Self-play" in fetch("/config")
    run(*json.loads(from_dockerfile(r"^HEALTHCHECK .* CMD (.*)").replace("8000", str(port))))


def main(kind: str) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.chdir(folder)
        venv.create(folder / "env", with_pip=True)
        os.environ["PATH"] = f"{folder / 'env' / 'bin'}{os.pathsep}{os.environ['PATH']}"
        install(kind, folder)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        start = json.loads(from_dockerfile(r"^ENTRYPOINT (.*)"))
        with subprocess.Popen([*start, "--host", "127.0.0.1", "--port", str(port)]) as server:
            try:
                deadline = time.monotonic() + START_SECONDS
                while server.poll() is None and time.monotonic() < deadline:
                    with socket.socket() as client:
                        if client.connect_ex(("127.0.0.1", port)) == 0:
                            break
                    time.sleep(0.2)
                check_serving(port)
            finally:
                server.terminate()
        os.chdir(ROOT)


if __name__ == "__main__":
    if sys.argv[1:] not in (["wheel"], ["git"], ["docker"]):
        sys.exit(__doc__)
    main(sys.argv[1])

"""The scripts, units and proxy settings of docs/operations.md, as they stand there."""

import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pyarrow.parquet
import pytest

import memesift
from tests import fakes

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/operations.md").read_text("utf-8"), re.DOTALL)
UNITS = ("memesift.service", "memesift-nightly.service", "memesift-nightly.timer")
PROGRAM = f"""#!{sys.executable}
import sys
sys.path.insert(0, {str(ROOT)!r})
from memesift.cli import main
from tests import fakes
if __name__ == "__main__":
    fakes.install(setattr)
    main()
"""


def needs(*programs):
    """Skip the test unless all these programs are on the path."""
    are_installed = all(shutil.which(program) for program in programs)
    return pytest.mark.skipif(not are_installed, reason=f"needs {' and '.join(programs)}")


def block(name, project):
    """Return the manual's code block that has a line starting with `name`, with its paths moved into `project`."""
    starts_a_line = re.compile(rf"^(# )?{re.escape(name)}\s", re.MULTILINE)
    (text,) = [text for text in BLOCKS if starts_a_line.search(text)]
    return text.replace("/srv/memes", str(project))


@pytest.fixture
def project(model, tmp_path):
    """Lay out a project with the manual's scripts, and a `memesift` program that has fake encoders."""
    (tmp_path / "venv/bin").mkdir(parents=True)
    scripts = {name: block(name, tmp_path) for name in ("nightly.sh", "restore.sh")}
    scripts["venv/bin/memesift"] = PROGRAM
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    return tmp_path


def run(project, script, *arguments):
    return subprocess.run(["bash", "-e", script, *arguments], cwd=project, capture_output=True, text=True, check=False)


def decisions(project, day):
    """Return the decisions that the nightly job wrote for this day."""
    return pyarrow.parquet.read_table(project / "results" / f"{day}.parquet")["decision"].to_pylist()


@needs("bash")
def test_nights_and_a_restore(project):
    fakes.square(project / "uploads/monday/red.png", fakes.RED, seed=100)
    (project / "uploads/monday/torn.png").write_bytes(b"\x89PNG")
    (project / "backups/old").mkdir(parents=True)
    os.utime(project / "backups/old", (0, 0))
    for day in ("monday", "tuesday", "monday"):
        night = run(project, "nightly.sh", day)
        assert night.returncode == 0, night.stderr
    assert decisions(project, "monday") == ["review", "error"]
    assert decisions(project, "tuesday") == []
    assert sorted(backup.name for backup in (project / "backups").iterdir()) == ["monday", "tuesday"]

    shutil.rmtree(project / "store/features")
    assert run(project, "nightly.sh", "wednesday").returncode == 1
    restore = run(project, "restore.sh", "tuesday")
    assert restore.returncode == 0, restore.stderr
    again = memesift.score(model=project / "backups/tuesday/model", store=project / "store", dataset="uploads")
    assert [(result.id, result.decision) for result in again] == [("red.png", "review")]


@needs("systemd-analyze")
def test_systemd_accepts_the_units(project):
    for name in UNITS:
        (project / name).write_text(block(name, project))
    command = ["systemd-analyze", "verify", *(project / name for name in UNITS)]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stderr
    assert "memesift" not in checked.stderr, checked.stderr


@contextmanager
def started(command, **settings):
    """Start a process with its standard error piped, and terminate it afterwards."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **settings) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def proxy(project, upstream):
    """Start nginx on loopback with the manual's settings, in front of `upstream`, and yield a client for it."""
    make_certificate = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=memes.test -addext"
    )
    subprocess.run(
        [*make_certificate.split(), "subjectAltName=IP:127.0.0.1"], cwd=project, check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    server = block("server", project).replace("listen 443", f"listen {address}").replace("127.0.0.1:8000", upstream)
    folders = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders}{server}}}"
    (project / "nginx.conf").write_text(settings)
    trust = ssl.create_default_context(cafile=project / "cert.pem")
    with (
        started(["nginx", "-p", project, "-c", "nginx.conf", "-e", "stderr"]) as nginx,
        httpx2.Client(base_url=f"https://{address}", verify=trust, trust_env=False, timeout=60) as client,
    ):
        while not (project / "nginx.pid").exists():
            assert nginx.poll() is None, nginx.stderr.read()
            time.sleep(0.02)
        client.headers.update({"Host": "memes.test:8443", "Origin": "https://memes.test:8443"})
        yield client


@needs("nginx", "openssl")
@pytest.mark.parametrize("token", ["a secret of some length", ""])
def test_the_units_command_behind_the_proxy(project, token):
    lines = block("memesift.service", project).splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    command = shlex.split(unit["ExecStart"].replace("8000", "0"))
    variables = dict(assignment.split("=") for assignment in unit["Environment"].split())
    environment = os.environ | variables | {"MEMESIFT_TOKEN": token}
    large = {"image": fakes.square(project / "red.png", seed=100).read_bytes() + bytes(24_000_000)}
    with started(command, cwd=unit["WorkingDirectory"], env=environment) as service:
        announcement = next(line for line in service.stderr if "Serving on" in line)
        upstream = announcement.split("//")[1].strip()
        with proxy(project, upstream) as client:
            assert client.post("/similar", data={"id": "m1"}).status_code == (401 if token else 403)
            posing_as_local = {"Host": "localhost", "Origin": "https://localhost"}
            assert client.get("/queue", headers=posing_as_local).status_code == (401 if token else 403)
            if token:
                reply = client.post("/score", files=large, headers={"Authorization": f"Bearer {token}"})
                assert reply.json()["decision"] == "review"
        service.terminate()
        assert service.wait(int(unit["TimeoutStopSec"])) == int(unit["SuccessExitStatus"])

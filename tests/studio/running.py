"""A real studio or worker in a process of its own, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2

PASSWORD = "a password for tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=120, pause=0.1):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value


def ok(response):
    assert response.is_success, f"{response.status_code}: {response.text}"
    return response.json() if response.content else None


class Client(httpx2.Client):
    """REST as one user. Paths are whole, such as "/api/jobs"."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=300, trust_env=False, **options)

    def sign_in(self, name, password=PASSWORD):
        response = self.post("/auth/login", data={"name": name, "password": password})
        assert response.status_code == 303, response.text
        return self

    def upload(self, *paths, kind="models"):
        """Send files and folders as one upload, and return its id."""
        with ExitStack() as stack:
            files = [
                (
                    "files",
                    (
                        file.relative_to(path.parent).as_posix(),
                        stack.enter_context(file.open("rb")),
                    ),
                )
                for path in map(Path, paths)
                for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
                if file.is_file()
            ]
            return ok(self.post(f"/api/{kind}", files=files))["id"]

    def submit(self, model, **options):
        return ok(self.post("/api/jobs", json={"model": model, **options}))["id"]

    def job(self, job_id, wait=0):
        return ok(self.get(f"/api/jobs/{job_id}", params={"wait": wait}))

    def convert(self, model, **options):
        """The job, once it has ended."""
        return self.job(self.submit(model, **options), wait=280)


class Service:
    """Keyword arguments are settings. Its output is in the file `log`."""

    module = None

    def __init__(self, folder, **settings):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.settings = {"data": Path(folder) / "data", "warm_tensorflow": False, **settings}
        self.data = self.settings["data"]
        self.log = Path(folder) / f"{self.module}.log"
        self.process = None

    def launch(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("MODELPORT_")}
        settings = {f"MODELPORT_{key.upper()}": str(value) for key, value in self.settings.items()}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", self.module],
                env={**inherited, **settings},
                stdout=log,
                stderr=log,
            )
        return self

    def start(self):
        self.launch()
        try:
            until(lambda: self.process.poll() is not None or self.ready())
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Worker(Service):
    module = "studio.jobs.worker"

    def ready(self):
        return "is ready" in self.log.read_text()

    @property
    def id(self):
        return self.log.read_text().partition(" is ready")[0].split()[-1]


class Studio(Service):
    """With `sign_in=True`, `api` is signed in as "admin"."""

    module = "studio.server"

    def __init__(self, folder, **settings):
        first_account = {"admin_password": PASSWORD} if settings.get("sign_in") else {}
        super().__init__(folder, **{"port": free_port(), **first_account, **settings})
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        self.api = Client(self.url)
        self.upload, self.convert = self.api.upload, self.api.convert

    def ready(self):
        try:
            return self.api.get("/api/health").is_success
        except httpx2.TransportError:
            return False

    def start(self):
        super().start()
        if self.settings.get("admin_password") and not self.api.cookies:
            self.api.sign_in("admin")
        return self

    def add_user(self, name, **fields):
        """A new account, and a client that is signed in to it."""
        ok(self.api.post("/api/admin/users", json={"name": name, "password": PASSWORD, **fields}))
        return Client(self.url).sign_in(name)

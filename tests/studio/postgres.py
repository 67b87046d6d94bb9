"""A PostgreSQL server of our own, in a temporary folder."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.studio.running import free_port, until


def programs():
    """The folder with initdb and postgres, or None. Debian keeps them off PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in found if path), None)


class Postgres:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="modelport-postgres-"))
        self.port = free_port()
        self.count = 0
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)

    def url(self, name="postgres"):
        return f"postgresql://modelport@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        self.count += 1
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE studio{self.count}")
        return self.url(f"studio{self.count}")

    def start(self):
        self.process = self._run("postgres", "-p", str(self.port), "-h", "127.0.0.1", "-k", "")
        until(self._answers)

    def kill(self):
        """As a power cut would: every process at once, with no shutdown."""
        family = psutil.Process(self.process.pid).children()
        self.process.kill()
        for child in family:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.wait()
        psutil.wait_procs(family, timeout=2)

    def __enter__(self):
        assert self._run("initdb", "-U", "modelport", "-A", "trust", "-E", "UTF8", "-N").wait() == 0
        self.start()
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", self.folder, *arguments]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, user=self.user, cwd=self.folder, **quiet)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL did not start"
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

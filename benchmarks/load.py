"""200 jobs from 10 users on 2 workers, while a worker, the studio and PostgreSQL are each killed.

    python -m benchmarks.load

One user queues 110 jobs, and then nine others queue 10 each. Nothing is reused: every job
converts a sample to LiteRT and verifies it. The killed worker never comes back. The exit code is
1 if a job is lost, is not verified, or is recorded twice.
"""

import argparse
import io
import json
import signal
import statistics
import sys
import tempfile
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx2

import samples
from tests.studio.postgres import Postgres
from tests.studio.running import Client, Studio, Worker, ok, until

USERS = 10


def insist(client: Client, method: str, path: str, **request: Any) -> Any:
    """As a careful script would: send again while the studio or its database is away."""

    def answered() -> httpx2.Response | None:
        try:
            response = client.request(method, path, **request)
        except httpx2.TransportError:
            return None
        return None if response.status_code == 503 else response

    return ok(until(answered, pause=0.3))


def submit(client: Client, model: str, count: int, target: str) -> list[str]:
    order = {"model": model, "target": target, "reuse": False}
    return [
        insist(client, "POST", "/api/jobs", json=order, headers={"Idempotency-Key": str(n)})["id"]
        for n in range(count)
    ]


def run(folder: Path, total: int, target: str) -> dict[str, Any]:
    with ExitStack() as running:
        postgres = running.enter_context(Postgres())
        settings = {"database_url": postgres.new_database(), "data": folder / "data"}
        settings |= {"worker_timeout": 10, "jobs_per_worker": 1}
        studio = running.enter_context(Studio(folder, sign_in=True, worker=False, **settings))
        workers = [running.enter_context(Worker(folder / name, **settings)) for name in "ab"]
        clients = [studio.add_user(f"user{n}") for n in range(USERS)]
        index = samples.index()
        models = [client.upload(index[n % len(index)].model) for n, client in enumerate(clients)]
        few = total // 20

        def queue() -> list[dict[str, Any]]:
            return insist(studio.api, "GET", "/api/admin/queue")

        began = time.monotonic()
        accepted = [submit(clients[0], models[0], total - few * (USERS - 1), target)]
        with ThreadPoolExecutor(USERS) as pool:
            others = zip(clients[1:], models[1:], strict=True)
            batches = [pool.submit(submit, *user, few, target) for user in others]
            until(
                lambda: len(queue()) > len(accepted[0]) or all(b.done() for b in batches), pause=0
            )
            studio.kill()  # while orders are coming in
            studio.start()
            accepted += [batch.result() for batch in batches]

        def frozen_in_a_job() -> bool:
            """Held still while we look, so that the kill cannot fall between two jobs."""
            workers[0].process.send_signal(signal.SIGSTOP)
            jobs = queue()
            if jobs and not any(job["worker"] == workers[0].id for job in jobs):
                workers[0].process.send_signal(signal.SIGCONT)
                return False
            return True

        until(lambda: len(queue()) < 0.6 * total, 1200)
        postgres.kill()
        time.sleep(2)
        postgres.start()
        until(lambda: len(queue()) < 0.3 * total, 1200)
        until(frozen_in_a_job)
        workers[0].kill()
        until(lambda: not queue(), 1200, pause=0.5)
        seconds = time.monotonic() - began
        return {**audit(clients, accepted, studio.data), "seconds": round(seconds, 1)}


def audit(clients: list[Client], accepted: list[list[str]], data: Path) -> dict[str, Any]:
    histories = [ok(client.get("/api/jobs?limit=1000")) for client in clients]
    jobs = [job for history in histories for job in history]
    whole = set()
    for client, history in zip(clients, histories, strict=True):
        for job in history:
            download = client.get(f"/api/jobs/{job['id']}/download")
            if download.is_success:
                report = zipfile.ZipFile(io.BytesIO(download.content)).read("report.json")
                whole |= {job["id"]} if json.loads(report)["verdict"] == "verified" else set()
    wanted = {job for batch in accepted for job in batch}
    folders = Counter(path.name.split("-")[0] for path in (data / "results").iterdir())
    started = [job["started"] for job in histories[0]]
    return {
        "accepted": len(wanted),
        "verified_and_downloaded": len(wanted & whole),
        "lost": len(wanted - whole),
        "recorded_twice": len(jobs) - len(wanted & {job["id"] for job in jobs}),
        "spare_result_folders": folders.total() - len(folders),
        "jobs_run_again": sum(job["attempt"] > 1 for job in jobs),
        "heavy_jobs_started_while_anothers_first_waited": max(
            sum(first["created"] < each < first["started"] for each in started)
            for first in (history[-1] for history in histories[1:])
        ),
        "median_job_seconds": statistics.median(
            round(sum(stage["seconds"] for stage in job["stages"]), 3) for job in jobs
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--target", default="litert")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = run(Path(folder), arguments.jobs, arguments.target)
    print(json.dumps(figures, indent=2))
    faults = ("lost", "recorded_twice", "spare_result_folders")
    return int(any(figures[name] for name in faults))


if __name__ == "__main__":
    sys.exit(main())

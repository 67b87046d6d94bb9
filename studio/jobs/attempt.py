"""One try at one job: claim its row, run it in a sandbox, and record the end exactly once.

A worker may freeze, lose its jobs to another and wake up. So each attempt has its own number
and folder, and every write is on condition that the row still bears that number.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from sqlalchemy import delete, update
from sqlalchemy.orm import Session

from converters.errors import Refusal
from studio.errors import NoSpace
from studio.jobs import outcome
from studio.jobs.outcome import Failure
from studio.jobs.queue import Queue, cancel
from studio.jobs.sandbox import Device, Request
from studio.jobs.supervisor import Supervisor, Transcript
from studio.jobs.tasks import PRELOAD, PRELOAD_TENSORFLOW, TASKS
from studio.store.database import OUTAGES
from studio.store.files import NO_SPACE
from studio.store.store import Store
from studio.store.tables import ACTIVE, Fact, JobRow, LeaseRow, UploadRow

log = logging.getLogger(__name__)

MAX_INTERRUPTIONS = 5
DOCKER_ONLY = "docker_only"  # the fact that a studio beyond loopback sets
NEEDS_DOCKER = (
    "This studio listens beyond loopback, so its jobs run only in the Docker sandbox. "
    "Start every worker with --sandbox docker."
)
Value = TypeVar("Value")


def lacks_isolation(store: Store, session: Session) -> bool:
    return store.settings.sandbox != "docker" and session.get(Fact, DOCKER_ONLY) is not None


@dataclass
class Workplace:
    """What the attempts of one worker share."""

    id: str
    store: Store
    queue: Queue
    supervisor: Supervisor
    version: str
    devices: list[Device]
    stopping: Event


class Attempt:
    job: JobRow
    inputs: dict[str, Path]

    def __init__(self, worker: Workplace, job_id: str, ticket: str) -> None:
        self.worker, self.job_id, self.ticket = worker, job_id, ticket
        self.store = worker.store
        self.device: Device | None = None
        self.transcript: Transcript | None = None

    def run(self) -> None:
        while (claimed := self._persist(self._claim)) is None:
            time.sleep(0.5)  # another worker on this host has the GPU
        if not claimed:
            return
        try:
            ending = self._perform()
        except Failure as failure:
            ending = _failed(failure.kind, failure.message)
        except NoSpace:
            ending = _failed("disk", NO_SPACE)
        except Refusal as refusal:
            ending = _failed("refused", str(refusal))
        except Exception as error:
            log.exception("Job %s failed in the worker", self.job_id)
            ending = _failed("internal", f"The worker could not run the job: {error}. Retry it.")
        recorded = self._persist(lambda session: self._finish(session, ending))
        if not recorded and "folder" in ending:
            self.store.files.remove(ending["folder"])

    def _persist(self, change: Callable[[Session], Value]) -> Value:
        """Make a change, however long the database is away."""
        pause = 0.2
        while True:
            try:
                with self.store.db.write() as session:
                    return change(session)
            except OUTAGES as error:
                if self.worker.stopping.is_set():
                    raise
                log.warning("Job %s waits for the database: %s", self.job_id, error)
                time.sleep(pause := min(2 * pause, 3))

    def _claim(self, session: Session) -> bool | None:
        """Whether the job is now this attempt's; None while it has to wait for a device."""
        job = session.get(JobRow, self.job_id)
        if job is None or job.ticket != self.ticket or job.state not in ACTIVE:
            return False
        if self.worker.stopping.is_set():
            self.worker.queue.put_back(session, job)
            return False
        if failure := self._obstacle(session, job):
            job.state, job.finished = "failed", time.time()
            job.failure, job.error = failure.kind, failure.message
            return False
        self.inputs = {}
        for role, key in job.files.items():
            stored = session.get(UploadRow, key) or session.get(JobRow, key)
            if stored is None or stored.folder is None:
                cancel(job, "A model or data that the job needs has been deleted.")
                return False
            self.inputs[role] = self.store.files.root / stored.folder
        if job.options.get("device", "cpu") != "cpu" and not self._lease(session, job):
            return None
        job.state, job.attempt, job.started = "running", job.attempt + 1, time.time()
        job.worker, job.version = self.worker.id, self.worker.version
        job.sandbox = self.store.settings.sandbox
        self.job = job
        return True

    def _obstacle(self, session: Session, job: JobRow) -> Failure | None:
        if job.interruptions >= MAX_INTERRUPTIONS:
            return Failure(
                "crash",
                f"The worker died {job.interruptions} times while it ran this job, so the job may "
                "be the cause. Look at the worker's log before you retry.",
            )
        if lacks_isolation(self.store, session):
            return Failure("refused", NEEDS_DOCKER)
        return None

    def _lease(self, session: Session, job: JobRow) -> bool:
        if job.state == "running":  # an earlier claim whose reply was lost
            session.execute(delete(LeaseRow).filter_by(job=job.id))
        for device in self.worker.devices:
            if device.vendor == job.options["device"] and not session.get(LeaseRow, device.id):
                holder = {"worker": self.worker.id, "job": job.id, "attempt": job.attempt + 1}
                session.add(LeaseRow(device=device.id, **holder))
                self.device = device
                return True
        return False

    def _perform(self) -> dict[str, Any]:
        job, files = self.job, self.store.files
        task = TASKS[job.task]
        arguments = {**job.arguments, "options": job.options}
        preload = PRELOAD_TENSORFLOW if job.tensorflow else PRELOAD
        self._check_disk()
        with files.staging(self.worker.id) as out, files.log(job.id).open("ab", 0) as log_file:
            self.transcript = Transcript(log_file)
            where = f"the {job.sandbox} sandbox" + (
                f" with {self.device.name}" if self.device else ""
            )
            when = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
            self.transcript.write(f"Attempt {job.attempt} began at {when}, in {where}.".encode())
            request = Request(task.function, arguments, self.inputs, out)
            size, report = self.worker.supervisor.run(
                request,
                preload,
                self.transcript,
                self.device,
                self._tick,
                "question_seconds" if job.queue == "quick" else "job_seconds",
            )
            verdict = outcome.verdict_of(report) if task.listed else None
            folder = f"results/{job.id}-{job.attempt}"
            files.publish(out / "result", folder)
        return {"state": "done", "progress": 1, "folder": folder, "size": size, "verdict": verdict}

    def _check_disk(self) -> None:
        if self.store.files.free() < 0:
            raise NoSpace(NO_SPACE)

    def _tick(self) -> None:
        if self.worker.stopping.is_set():
            raise Failure("stopped", "")
        self._check_disk()
        mine = update(JobRow).filter_by(id=self.job_id, attempt=self.job.attempt, state="running")
        try:
            still_mine = self.store.db.execute(mine.values(self._progress()))
        except OUTAGES:
            return  # the work goes on; its end waits for the database
        if not still_mine:
            raise Failure("stopped", "")

    def _progress(self) -> dict[str, Any]:
        said = self.transcript
        return {"stage": said.stage, "progress": said.done, "stages": said.stages()} if said else {}

    def _finish(self, session: Session, ending: dict[str, Any]) -> bool:
        session.execute(delete(LeaseRow).filter_by(job=self.job_id, attempt=self.job.attempt))
        job = session.get(JobRow, self.job_id)
        if job is None or job.attempt != self.job.attempt:
            return False
        if job.state != "running":  # cancelled; or recorded already, and the reply was lost
            return job.state == "done"
        if ending.get("failure") == "stopped":
            self.worker.queue.put_back(session, job)
            return False
        for name, value in {**self._progress(), **ending, "finished": time.time()}.items():
            setattr(job, name, value)
        return True


def _failed(kind: str, message: str) -> dict[str, Any]:
    # PostgreSQL stores no NUL, and a model's names may hold one.
    return {
        "state": "failed",
        "failure": kind,
        "error": message.replace("\0", "\N{REPLACEMENT CHARACTER}"),
    }

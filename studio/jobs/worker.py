"""A worker: takes jobs from the queues, says that it is alive, and takes over from the dead."""

import itertools
import logging
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from io import BytesIO

from dbos import DBOS, DBOSPortableJSONSerializer
from pydantic import TypeAdapter
from sqlalchemy import delete, select, update

from converters.errors import Refusal
from studio.jobs import health, housekeeping
from studio.jobs.attempt import NEEDS_DOCKER, Attempt, Workplace, lacks_isolation
from studio.jobs.outcome import Failure
from studio.jobs.queue import APPLICATION, WORKFLOW, WORKFLOW_VERSION, Queue
from studio.jobs.sandbox import Request, Sandbox
from studio.jobs.supervisor import Supervisor, Transcript
from studio.jobs.tasks import PRELOAD
from studio.logs import log_to_terminal
from studio.settings import Settings, load_settings
from studio.store.database import OUTAGES
from studio.store.store import Store
from studio.store.tables import WorkerRow

log = logging.getLogger("studio.worker")


def work(settings: Settings) -> None:
    """Run a worker until Ctrl-C or SIGTERM, when its jobs go back to the queue."""
    log_to_terminal()
    store = Store(settings)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with running_worker(store, Queue(store)) as worker:
        log.info("Worker %s is ready, with the %s sandbox", worker.id, settings.sandbox)
        stop.wait()


def open_sandbox(settings: Settings, worker_id: str) -> Sandbox:
    if settings.sandbox == "docker":
        from studio.jobs.docker_sandbox import DockerSandbox

        return DockerSandbox(settings, worker_id)
    from studio.jobs.process_sandbox import ProcessSandbox

    return ProcessSandbox(settings, worker_id)


@contextmanager
def running_worker(store: Store, queue: Queue) -> Iterator[Workplace]:
    settings = store.settings
    with store.db.read() as session:
        if lacks_isolation(store, session):
            raise Refusal(NEEDS_DOCKER)
    with ExitStack() as cleanup:
        name = _take_name(store, cleanup)
        sandbox = open_sandbox(settings, name)
        supervisor = cleanup.enter_context(closing(Supervisor(sandbox, settings)))
        sandbox.sweep([name])
        supervisor.start_ahead(PRELOAD)
        worker = Workplace(
            name, store, queue, supervisor, sandbox.version(), sandbox.devices(), threading.Event()
        )
        housekeeping.release(store, name)
        routine = _Routine(worker)
        routine.beat()
        cleanup.callback(routine.leave)
        _listen(worker)
        cleanup.callback(DBOS.destroy, destroy_registry=True, workflow_completion_timeout_sec=10)
        cleanup.callback(worker.stopping.set)
        routine.start()
        yield worker


def _take_name(store: Store, cleanup: ExitStack) -> str:
    """Unique among running workers, and the same after a restart, which then resumes its jobs."""
    names = (f"{socket.gethostname()}-{number}" for number in itertools.count(1))
    name, lock = next((name, lock) for name in names if (lock := store.files.lock(name)))
    cleanup.enter_context(lock)
    return name


def _listen(worker: Workplace) -> None:
    slots = worker.store.settings.jobs_per_worker
    lanes = {"convert": slots, "study": slots, "quick": 2 * slots}
    with worker.store.db.read() as session:
        peers = worker.store.live_workers(session)
    for vendor in {device.vendor for device in worker.devices}:  # a queue's limit is every worker's
        lanes[vendor] = max(Counter(d["vendor"] for d in peer.devices)[vendor] for peer in peers)
    for name, concurrency in lanes.items():
        worker.queue.client.register_queue(
            name, worker_concurrency=concurrency, polling_interval_sec=0.1
        )
    DBOS(
        config={
            "name": APPLICATION,
            "application_version": WORKFLOW_VERSION,
            "executor_id": worker.id,
            "system_database_url": worker.queue.url,
            "system_database_engine": worker.store.db.engine,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
            "run_migrations": False,
        }
    )

    @DBOS.step()
    def attempt(job_id: str, ticket: str) -> None:
        Attempt(worker, job_id, ticket).run()

    @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=10)
    def run_job(job_id: str, ticket: str) -> None:
        attempt(job_id, ticket)

    DBOS.listen_queues(list(lanes))
    DBOS.launch()


class _Routine:
    """What a worker does beside its jobs."""

    def __init__(self, worker: Workplace) -> None:
        self.worker, self.store = worker, worker.store
        self.timeout = self.store.settings.worker_timeout
        self.started = time.time()
        self.in_touch_since = time.monotonic()
        self.missing: dict[str, str] = {}
        self.buried: set[tuple[str, float]] = set()

    def start(self) -> None:
        threading.Thread(target=self.find_toolchains, daemon=True).start()
        self.every(self.timeout / 6, self.beat)
        self.every(self.timeout / 6, self.take_over)
        self.every(self.timeout, lambda: housekeeping.requeue_strays(self.store, self.worker.queue))
        self.every(600, lambda: housekeeping.tidy(self.store, self.worker.queue))

    def every(self, seconds: float, chore: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self.worker.stopping.is_set():
                try:
                    chore()
                except OUTAGES as error:
                    self.in_touch_since = time.monotonic()
                    log.warning("The database does not answer: %s", getattr(error, "orig", error))
                except Exception:
                    log.exception("A chore failed, and will be tried again")
                self.worker.stopping.wait(seconds)

        threading.Thread(target=repeat, daemon=True).start()

    def beat(self) -> None:
        with self.store.db.write() as session:
            if self.worker.stopping.is_set():
                return
            row = WorkerRow(
                id=self.worker.id,
                sandbox=self.store.settings.sandbox,
                version=self.worker.version,
                devices=[asdict(device) for device in self.worker.devices],
                missing=self.missing,
                started=self.started,
                heartbeat=self.store.db.now(session),
            )
            session.merge(row)
        health.touch()

    def leave(self) -> None:
        """Age the heartbeat, so that no one counts on this worker and peers finish its work."""
        aged = WorkerRow.heartbeat - self.timeout
        try:
            self.store.db.execute(
                update(WorkerRow).filter_by(id=self.worker.id).values(heartbeat=aged)
            )
        except OUTAGES:
            log.warning("The database does not answer. Peers will notice that this worker left.")

    def take_over(self) -> None:
        # After an outage every heartbeat is old, so peers get as long again to show themselves.
        if time.monotonic() - self.in_touch_since < self.timeout:
            return
        with self.store.db.read() as session:
            silent = WorkerRow.heartbeat < self.store.db.now(session) - self.timeout
            peers = select(WorkerRow).where(silent, WorkerRow.id != self.worker.id)
            dead = {(row.id, row.heartbeat) for row in session.scalars(peers)}
        for name, _ in dead - self.buried:
            housekeeping.release(self.store, name)
            DBOS.recover_workflows([name])
            self.worker.supervisor.sandbox.sweep([name])
        self.buried = dead
        for name, heartbeat in dead:  # only now, or its jobs would stay "running" for ever
            if heartbeat < time.time() - housekeeping.DAY:
                self.store.db.execute(delete(WorkerRow).filter_by(id=name, heartbeat=heartbeat))

    def find_toolchains(self) -> None:
        """Only a box knows what is installed in it."""
        with self.store.files.staging(self.worker.id) as out:
            request = Request("studio.jobs.work:missing_toolchains", {}, {}, out)
            try:
                _, missing = self.worker.supervisor.run(request, PRELOAD, Transcript(BytesIO()))
            except Failure as failure:
                if not self.worker.stopping.is_set():
                    log.error("The sandbox does not work. %s", failure.message)
                return
        self.missing = TypeAdapter(dict[str, str]).validate_python(missing)
        self.beat()


if __name__ == "__main__":
    work(load_settings())

"""Puts jobs on DBOS's queues, in the transaction that changes their rows."""

import time

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import event, func, select
from sqlalchemy.orm import Session

from studio.store.store import Store
from studio.store.tables import ACTIVE, JobRow, new_id

APPLICATION = "modelport"
WORKFLOW = "run_job"
# Never the release's number: DBOS gives a job only to workers of the version that queued it.
WORKFLOW_VERSION = "1"


class Queue:
    def __init__(self, store: Store) -> None:
        self.url = store.db.url.render_as_string(hide_password=False)
        self.served_here: set[str] = set()  # the queues of this process's own worker
        DBOS.migrate(self.url)
        self.client = DBOSClient(
            system_database_engine=store.db.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    def add(self, session: Session, job: JobRow) -> None:
        """Owners take turns: a job goes one after its owner's last waiting one, or to the front.

        Running jobs do not count, since turns begin again at 1 whenever no job waits.
        """
        waiting = (
            JobRow.state == "queued",
            JobRow.queue == job.queue,
            JobRow.worker.is_(None),
            JobRow.id != job.id,
        )
        front = select(func.min(JobRow.turn)).where(*waiting)
        own = select(func.max(JobRow.turn)).where(JobRow.owner_id == job.owner_id, *waiting)
        job.turn = max(session.scalar(front) or 1, (session.scalar(own) or 0) + 1)
        job.interruptions = 0
        self.put_back(session, job)

    def put_back(self, session: Session, job: JobRow, worker: str | None = None) -> None:
        """Queue a job at its turn, for one worker or for any. Its earlier workflow is now void."""
        reset(job)
        job.ticket, job.worker = new_id(), worker
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW,
            "workflow_id": job.ticket,
            "queue_name": own_queue(worker, job.queue) if worker else job.queue,
            "priority": job.turn,
            "app_version": WORKFLOW_VERSION,
        }
        self.client.enqueue_in_transaction(session, options, job.id, job.ticket)
        event.listen(session, "after_commit", lambda _: self._wake(options["queue_name"]))

    def _wake(self, name: str) -> None:
        """Other workers find the job at their next poll."""
        if name in self.served_here:
            DBOS.wake_queue(name)


def own_queue(worker: str, lane: str) -> str:
    """Where a worker gets the jobs for which a peer lacks the toolchain."""
    return f"{lane}@{worker}"


def reset(job: JobRow) -> None:
    job.state, job.progress, job.stages = "queued", 0, []
    job.worker = job.stage = job.failure = job.error = job.started = job.finished = None


def cancel(job: JobRow, reason: str) -> None:
    """Its worker sees this at its next tick, and kills the sandbox."""
    if job.state in ACTIVE:
        job.state, job.error, job.finished = "cancelled", reason, time.time()

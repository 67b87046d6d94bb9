"""What else goes when a model, data or a result is deleted."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from studio.jobs.queue import cancel
from studio.store.store import Store
from studio.store.tables import ACTIVE, JobRow, UploadRow, UserRow


def delete(
    store: Store, session: Session, rows: Sequence[UploadRow | JobRow], also: UserRow | None = None
) -> None:
    """Anyone's unfinished jobs that need these are cancelled, and answers made from them go."""
    gone = {row.id: row for row in rows}
    for job in session.scalars(select(JobRow).where(JobRow.state.in_(ACTIVE) | ~JobRow.listed)):
        needed = next((gone[key] for key in job.files.values() if key in gone), None)
        if needed is None:
            continue
        name = repr(needed.name) if isinstance(needed, UploadRow) else "A result that it needs"
        cancel(job, f"{name} was deleted before this job finished.")
        if not job.listed:
            gone[job.id] = job
    store.delete(session, gone.values(), also)

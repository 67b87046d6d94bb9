"""A long history of jobs, without running them."""

import time
from contextlib import contextmanager

from sqlalchemy import delete

from studio.settings import Settings
from studio.store.store import Store
from studio.store.tables import JobRow, new_id


@contextmanager
def long_history(studio, job_id, count):
    """Copies of a finished job, named old-0000 and so on, for as long as the block lasts."""
    db = Store(Settings(data=studio.data)).db
    with db.write() as session:
        row = session.get_one(JobRow, job_id)
        same = {column.name: getattr(row, column.name) for column in JobRow.__table__.columns}
        for n in range(count):
            own = {"id": new_id(), "model_name": f"old-{n:04}", "created": time.time() - 60 * n}
            session.add(JobRow(**same | own | {"fingerprint": "old", "model": None}))
    try:
        yield
    finally:
        with db.write() as session:
            session.execute(delete(JobRow).filter_by(fingerprint="old"))
        db.engine.dispose()

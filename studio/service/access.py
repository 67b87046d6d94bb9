"""The one access rule: a thing is its owner's alone, until they share it for others to read.

An admin manages accounts and the queue, and has no more right to a model than anyone else.
"""

from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from studio.errors import Forbidden, NotFound, TooLarge
from studio.jobs.queue import Queue
from studio.service.views import Usage, User
from studio.store.store import Store
from studio.store.tables import ACTIVE, JobRow, UploadRow, UserRow, is_id

Stored = TypeVar("Stored", UploadRow, JobRow)


@dataclass(frozen=True)
class Access:
    """What one user may reach."""

    store: Store
    queue: Queue
    user: User
    sign_in: bool

    def visible(self, table: type[UploadRow] | type[JobRow]) -> ColumnElement[bool]:
        return (table.owner_id == self.user.id) | table.shared

    def find(self, session: Session, table: type[Stored], key: str) -> Stored | None:
        if not is_id(key):
            return None
        return session.scalar(select(table).where(table.id == key, self.visible(table)))

    def to_read(self, session: Session, table: type[Stored], key: str) -> Stored:
        row = self.find(session, table, key)
        if row is None:
            raise not_found("job" if table is JobRow else "upload", key)
        return row

    def to_change(self, session: Session, table: type[Stored], key: str) -> Stored:
        row = self.to_read(session, table, key)
        if row.owner_id != self.user.id:
            raise Forbidden(f"Only its owner, {row.owner_name}, can change this.")
        return row

    def usage(self, session: Session, user_id: str) -> Usage:
        uploads = select(func.sum(UploadRow.size)).filter_by(owner_id=user_id)
        results = select(JobRow.folder, JobRow.size).filter_by(owner_id=user_id, listed=True)
        folders = results.distinct().subquery()
        sums = (session.scalar(uploads), session.scalar(select(func.sum(folders.c.size))))
        active = select(func.count()).where(JobRow.owner_id == user_id, JobRow.state.in_(ACTIVE))
        own_quota = session.scalar(select(UserRow.quota).filter_by(id=user_id))
        quota = self.store.settings.quota if own_quota is None else own_quota
        return Usage(
            stored=sum(int(size or 0) for size in sums),
            quota=quota if self.sign_in else None,
            active_jobs=session.scalar(active) or 0,
        )


def check_quota(usage: Usage, more: int) -> None:
    if usage.quota is not None and usage.stored + more > usage.quota:
        raise TooLarge(
            f"This would pass your quota: you use {usage.stored / 1e6:,.1f} MB of "
            f"{usage.quota / 1e6:,.1f} MB. Delete models or results, or ask an admin for more."
        )


def not_found(noun: str, key: str) -> NotFound:
    return NotFound(f"There is no {noun} {key[:60]!r}. It may be deleted, or not shared with you.")

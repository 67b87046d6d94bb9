"""How much an account stores, and how much it may. The studio and its workers both ask."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from studio.errors import TooLarge
from studio.store.tables import Fact, JobRow, UploadRow, UserRow

DEFAULT_QUOTA = "quota"  # the studio's setting, as a fact: a worker has an environment of its own


def has_accounts(session: Session) -> bool:
    signs_in = UserRow.password_hash.is_not(None) | UserRow.oidc_subject.is_not(None)
    return session.scalar(select(UserRow.id).where(signs_in).limit(1)) is not None


def stored_bytes(session: Session, user_id: str) -> int:
    """Uploads and results. A result that several of the user's jobs share counts once."""
    uploads = select(func.sum(UploadRow.size)).filter_by(owner_id=user_id)
    results = select(JobRow.folder, JobRow.size).filter_by(owner_id=user_id, listed=True)
    folders = results.distinct().subquery()
    sums = (session.scalar(uploads), session.scalar(select(func.sum(folders.c.size))))
    return sum(int(size or 0) for size in sums)


def quota_of(session: Session, user_id: str) -> int | None:
    """None in a studio without sign-in."""
    if not has_accounts(session):
        return None
    own = session.scalar(select(UserRow.quota).filter_by(id=user_id))
    default = session.get(Fact, DEFAULT_QUOTA)
    return int(default.value) if own is None and default else own


def check_quota(session: Session, user_id: str, more: int) -> None:
    if (quota := quota_of(session, user_id)) is not None:
        check_fits(stored_bytes(session, user_id), more, quota)


def check_fits(stored: int, more: int, quota: int | None) -> None:
    if quota is not None and stored + more > quota:
        raise TooLarge(
            f"This would pass your quota: you use {stored / 1e6:,.1f} MB of "
            f"{quota / 1e6:,.1f} MB. Delete models or results, or ask an admin for more."
        )

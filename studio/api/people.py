"""/api/account and /api/admin."""

from fastapi import APIRouter

from studio.api.common import Body, UserDesk
from studio.service.views import Account, NewToken, QueueEntry, Token, Worker

router = APIRouter()


class TokenOrder(Body):
    name: str
    days: float | None = None


class PasswordChange(Body):
    old: str
    new: str


class NewUser(Body):
    name: str
    password: str | None = None
    admin: bool = False


class UserChange(Body):
    password: str | None = None
    admin: bool | None = None
    disabled: bool | None = None
    quota: int | None = None


@router.get("/account")
def account(desk: UserDesk) -> Account:
    return Account(**dict(desk.user), **dict(desk.account.usage()))


@router.post("/account/password", status_code=204)
def change_password(desk: UserDesk, body: PasswordChange) -> None:
    desk.account.change_password(body.old, body.new)


@router.get("/account/tokens")
def tokens(desk: UserDesk) -> list[Token]:
    return desk.account.tokens()


@router.post("/account/tokens")
def create_token(desk: UserDesk, body: TokenOrder) -> NewToken:
    return desk.account.create_token(body.name, body.days)


@router.delete("/account/tokens/{id}", status_code=204)
def revoke_token(desk: UserDesk, id: str) -> None:
    desk.account.revoke_token(id)


@router.get("/admin/users")
def users(desk: UserDesk) -> list[Account]:
    return desk.admin.users()


@router.post("/admin/users")
def add_user(desk: UserDesk, body: NewUser) -> Account:
    return desk.admin.add_user(body.name, body.password, body.admin)


@router.patch("/admin/users/{id}")
def update_user(desk: UserDesk, id: str, body: UserChange) -> Account:
    return desk.admin.update_user(id, **dict(body))


@router.delete("/admin/users/{id}", status_code=204)
def delete_user(desk: UserDesk, id: str) -> None:
    desk.admin.delete_user(id)


@router.get("/admin/workers")
def workers(desk: UserDesk) -> list[Worker]:
    return desk.admin.workers()


@router.get("/admin/queue")
def queue(desk: UserDesk) -> list[QueueEntry]:
    return desk.admin.queue()


@router.delete("/admin/queue/{id}", status_code=204)
def cancel_any(desk: UserDesk, id: str) -> None:
    desk.admin.cancel(id)

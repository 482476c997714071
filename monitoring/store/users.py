"""Portal users, and their sessions and API tokens.

Unlike results, these rows are updated and deleted, so that old password hashes are not retained.
The access log keeps the history.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitoring.store.configurations import get_current_codes
from monitoring.store.schema.users import CredentialKind, Role, credentials, users
from monitoring.store.tables import Db


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    hospital: str = ""  # set only for a lead
    surgeon: str = ""  # set only for a surgeon

    @property
    def hospital_restriction(self) -> str | None:
        """The one hospital that a lead may see, or None for another role."""
        return self.hospital if self.role == Role.LEAD else None

    def can_view_hospital(self, hospital: str) -> bool:
        return self.role != Role.SURGEON and self.hospital_restriction in (None, hospital)

    def is_surgeon(self, code: str) -> bool:
        from monitoring.domain.surgeons import find_surgeon_code

        return find_surgeon_code(code, [self.surgeon]) is not None


@dataclass(frozen=True)
class Account:
    """A user, and how they sign in."""

    user: User
    identity: str  # empty unless the account belongs to a single sign-on provider
    password_hash: str = field(repr=False)
    code_salt: str = field(repr=False)
    code_step: int

    @property
    def is_local(self) -> bool:
        return not self.identity

    @property
    def sign_in_method(self) -> str:
        if not self.is_local:
            return "single sign-on"
        return "password and code" if self.code_salt else "password"


def add_user(db: Db, user: User, password_hash: str = "", identity: str = "") -> None:
    db.execute(users.insert(), vars(user) | {"password_hash": password_hash, "identity": identity})


def update_role(db: Db, user: User) -> None:
    db.execute(users.update().where(users.c.name == user.name).values(vars(user)))


def remove_user(db: Db, name: str) -> None:
    db.execute(users.delete().where(users.c.name == name))


def list_users(db: Db) -> list[User]:
    return [account.user for account in list_accounts(db)]


def list_accounts(db: Db) -> list[Account]:
    return [_build_account(db, row) for row in db.execute(users.select().order_by(users.c.name))]


def get_account(db: Db, name: str) -> Account | None:
    row = db.execute(users.select().where(users.c.name == name)).first()
    return _build_account(db, row) if row else None


def find_name_by_identity(db: Db, identity: str) -> str | None:
    return db.scalar(sa.select(users.c.name).where(users.c.identity == identity))


def set_code_state(db: Db, name: str, salt: str, step: int) -> None:
    db.execute(users.update().where(users.c.name == name).values(code_salt=salt, code_step=step))


def set_password_hash(db: Db, name: str, new_hash: str) -> None:
    db.execute(users.update().where(users.c.name == name).values(password_hash=new_hash))


def add_credential(
    db: Db, name: str, kind: CredentialKind, digest: str, expires_at: datetime
) -> None:
    row = {"digest": digest, "holder": name, "kind": kind, "expires": expires_at}
    db.execute(credentials.insert(), row)


def get_user_by_credential(db: Db, kind: CredentialKind, digest: str, now: datetime) -> User | None:
    columns = credentials.c
    query = users.select().join(credentials).where(columns.digest == digest, columns.kind == kind)
    row = db.execute(query.where(columns.expires > now)).first()
    return _build_user(db, row) if row else None


def revoke_credential(db: Db, digest: str) -> None:
    db.execute(credentials.delete().where(credentials.c.digest == digest))


def revoke_user_credentials(db: Db, name: str, *kinds: CredentialKind) -> None:
    columns = credentials.c
    db.execute(credentials.delete().where(columns.holder == name, columns.kind.in_(kinds)))


def delete_expired_credentials(db: Db, now: datetime) -> None:
    db.execute(credentials.delete().where(credentials.c.expires <= now))


def _build_user(db: Db, row: Any) -> User:
    hospital = row.hospital and get_current_codes(db).get(row.hospital, row.hospital)
    return User(row.name, Role(row.role), hospital, row.surgeon)


def _build_account(db: Db, row: Any) -> Account:
    user = _build_user(db, row)
    return Account(user, row.identity, row.password_hash, row.code_salt, row.code_step)

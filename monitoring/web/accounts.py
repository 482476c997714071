"""Accounts, passwords, sessions and API tokens."""

import hashlib
import re
import secrets
import threading
import unicodedata
from datetime import timedelta
from typing import NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import InputError
from monitoring.store import access, users
from monitoring.store.database import Store
from monitoring.store.tables import Db
from monitoring.store.users import Account, CredentialKind, Role, User

USER_NAME_PATTERN = re.compile(r"\w[\w.@+'-]{0,99}")
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 12, 256
PENDING_LIFETIME = timedelta(minutes=10)

HASHER = PasswordHasher()
# Each hash uses 64 MB, so the number of concurrent hashes is limited.
_hash_semaphore = threading.Semaphore(2)


class Credential(NamedTuple):
    kind: CredentialKind
    secret: str


def normalise_user_name(name: str) -> str:
    """Strip and case-fold `name`: mobile keyboards capitalise it and append a space."""
    return name.strip().casefold()


def add_user(store: Store, user: User, password: str, actor: str) -> None:
    if not USER_NAME_PATTERN.fullmatch(user.name):
        raise InputError("a user name is a word or an email address, with no spaces")
    if (user.role == Role.LEAD) != bool(user.hospital):
        raise InputError("a lead needs --hospital, and the other roles take none")
    if (user.role == Role.SURGEON) != bool(user.surgeon):
        raise InputError("a surgeon needs --surgeon, and the other roles take none")
    password_hash = _hash_password(password)
    with store.begin_write() as db:
        if users.get_account(db, user.name):
            raise InputError(f"there is already a user {user.name}: see `riskwatch users list`")
        users.add_user(db, user, password_hash)
        access.log_access(db, actor, "added user", describe_user(user))


def describe_user(user: User) -> str:
    return f"{user.name} ({user.role} {user.hospital or user.surgeon}".strip() + ")"


def remove_user(store: Store, name: str, actor: str) -> None:
    with store.begin_write() as db:
        _require_account(db, name)
        users.remove_user(db, name)
        access.log_access(db, actor, "removed user", name)


def set_password(store: Store, name: str, password: str, actor: str) -> None:
    """Set the password and revoke the user's sessions. API tokens remain valid."""
    password_hash = _hash_password(password)
    with store.begin_write() as db:
        require_local_account(db, name)
        users.set_password_hash(db, name, password_hash)
        users.revoke_user_credentials(db, name, "session", "pending")
        access.log_access(db, actor, "changed password", name)


def verify_password(store: Store, name: str, password: str) -> str | None:
    """Return the stored hash of user `name` if `password` matches it, otherwise None."""
    with store.begin_read() as db:
        account = _find_local_account(db, name)
    with _hash_semaphore:
        if account is None:
            HASHER.hash(password)  # equal timing prevents user enumeration
            return None
        try:
            HASHER.verify(account.password_hash, unicodedata.normalize("NFKC", password))
        except VerificationError:
            return None
    return account.password_hash


def sign_in(store: Store, name: str, password: str) -> Credential | None:
    """Return a session, a pending credential if a one-time code is due, or None on a mismatch."""
    verified_hash = verify_password(store, name, password)
    with store.begin_write() as db:
        account = _find_local_account(db, name)
        # The hash may have changed during verification.
        if account is None or verified_hash != account.password_hash:
            # Do not log an unknown name: it may be a password typed in the wrong field.
            access.log_access(db, name if account else "unknown", "failed to sign in")
            return None
        if account.code_salt or store.workspace.settings.portal.require_one_time_code:
            return Credential("pending", _issue_credential(db, name, "pending", PENDING_LIFETIME))
        return Credential("session", start_session(db, store, name))


def start_session(db: Db, store: Store, name: str, method: str = "") -> str:
    """Return the secret of a new session for the authenticated user `name`."""
    users.delete_expired_credentials(db, get_utc_now())
    access.log_access(db, name, "signed in", method)
    hours = store.workspace.settings.portal.session_hours
    return _issue_credential(db, name, "session", timedelta(hours=hours))


def sign_out(store: Store, secret: str) -> None:
    with store.begin_write() as db:
        revoke_credential(db, secret)


def revoke_credential(db: Db, secret: str) -> None:
    users.revoke_credential(db, _hash_secret(secret))


def issue_token(store: Store, name: str, lifetime_days: int, actor: str) -> str:
    """Issue a token for a local account. For another, it would outlive access at the provider."""
    with store.begin_write() as db:
        require_local_account(db, name)
        access.log_access(db, actor, "issued API token", name)
        return _issue_credential(db, name, "token", timedelta(days=lifetime_days))


def revoke_credentials(store: Store, name: str, actor: str) -> None:
    with store.begin_write() as db:
        _require_account(db, name)
        users.revoke_user_credentials(db, name, "session", "token", "pending")
        access.log_access(db, actor, "revoked sessions and tokens", name)


def authenticate_credential(store: Store, kind: CredentialKind, secret: str) -> User | None:
    if not secret:
        return None
    with store.begin_read() as db:
        return find_credential_holder(db, kind, secret)


def find_credential_holder(db: Db, kind: CredentialKind, secret: str) -> User | None:
    return users.get_user_by_credential(db, kind, _hash_secret(secret), get_utc_now())


def require_local_account(db: Db, name: str) -> Account:
    account = _require_account(db, name)
    if not account.is_local:
        raise InputError(f"the user {name} has single sign-on, and this needs a local account")
    return account


def _issue_credential(db: Db, name: str, kind: CredentialKind, lifetime: timedelta) -> str:
    secret = f"rw_{secrets.token_urlsafe(32)}"
    users.add_credential(db, name, kind, _hash_secret(secret), get_utc_now() + lifetime)
    return secret


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InputError(
            f"a password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters: "
            "three or four unrelated words make a good one"
        )
    with _hash_semaphore:
        return HASHER.hash(unicodedata.normalize("NFKC", password))


def _find_local_account(db: Db, name: str) -> Account | None:
    account = users.get_account(db, name) if USER_NAME_PATTERN.fullmatch(name) else None
    return account if account and account.is_local else None


def _require_account(db: Db, name: str) -> Account:
    if (account := users.get_account(db, name)) is None:
        raise InputError(f"there is no user {name!r}: see `riskwatch users list`")
    return account

"""Time-based one-time codes (RFC 6238): the second factor of a local account.

The database holds only a salt. The shared secret is derived from it and the workspace's key.
"""

import base64
import secrets
from dataclasses import dataclass
from datetime import UTC

import pyotp
from pyotp.exceptions import OTPVerificationError

from monitoring.domain.clock import get_utc_now
from monitoring.store import access, users
from monitoring.store.database import Store
from monitoring.store.tables import Db
from monitoring.web import accounts
from monitoring.web.authorization import derive_key

SECRET_BYTES = 20
CLOCK_TOLERANCE_STEPS = 1


@dataclass(frozen=True)
class Enrolment:
    secret: str  # base32, for typing into an authenticator app
    qr_code_svg: str


def generate_salt() -> str:
    return secrets.token_hex(16)


def build_enrolment(store: Store, name: str, salt: str) -> Enrolment:
    import segno

    generator = _build_generator(store, name, salt)
    qr_code = segno.make(generator.provisioning_uri(name, issuer_name="Riskwatch"))
    svg = qr_code.svg_inline(scale=4, light="white", title="QR code for an authenticator app")
    return Enrolment(generator.secret, svg)


def complete_sign_in(store: Store, pending_secret: str, code: str, new_salt: str) -> str | None:
    """Exchange a pending credential and `code` for a session's secret, or return None.

    A user who has no authenticator yet enrols the one for `new_salt`.
    """
    with store.begin_write() as db:
        user = accounts.find_credential_holder(db, "pending", pending_secret)
        if user is None:
            return None
        if not _accept_code(db, store, user.name, code, new_salt):
            access.log_access(db, user.name, "gave a wrong one-time code")
            return None
        accounts.revoke_credential(db, pending_secret)
        return accounts.start_session(db, store, user.name)


def enable_codes(store: Store, name: str, code: str, new_salt: str) -> bool:
    """Enrol the authenticator for `new_salt`, and return whether `code` came from it."""
    with store.begin_write() as db:
        return _accept_code(db, store, name, code, new_salt)


def disable_codes(store: Store, name: str, code: str) -> bool:
    """Remove the user's authenticator, and return whether `code` came from it."""
    with store.begin_write() as db:
        if is_accepted := _accept_code(db, store, name, code, new_salt=""):
            _remove_authenticator(db, name, name)
        return is_accepted


def reset_codes(store: Store, name: str, actor: str) -> None:
    """Remove a lost authenticator, and end the sessions that it may have started."""
    with store.begin_write() as db:
        accounts.require_local_account(db, name)
        _remove_authenticator(db, name, actor)
        users.revoke_user_credentials(db, name, "session", "pending")


def _accept_code(db: Db, store: Store, name: str, code: str, new_salt: str) -> bool:
    """Check `code` against the user's authenticator, or else enrol the one for `new_salt`."""
    account = accounts.require_local_account(db, name)
    if not (salt := account.code_salt or new_salt):
        return False
    try:
        step = _build_generator(store, name, salt).verify_and_get_timecode(
            "".join(code.split()),
            for_time=get_utc_now().replace(tzinfo=UTC),
            valid_window=CLOCK_TOLERANCE_STEPS,
        )
    except OTPVerificationError:
        return False
    if step <= account.code_step:  # each code is valid once
        return False
    users.set_code_state(db, name, salt, step)
    if not account.code_salt:
        users.revoke_user_credentials(db, name, "session", "pending")
        access.log_access(db, name, "turned on one-time codes", name)
    return True


def _remove_authenticator(db: Db, name: str, actor: str) -> None:
    users.set_code_state(db, name, salt="", step=0)
    access.log_access(db, actor, "turned off one-time codes", name)


def _build_generator(store: Store, name: str, salt: str) -> pyotp.TOTP:
    key = derive_key(store, f"one-time code {name} {salt}")
    return pyotp.TOTP(base64.b32encode(key[:SECRET_BYTES]).decode())

"""Maps an OpenID provider's claims to a portal user. Access is denied unless a rule grants it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from monitoring.domain.errors import InputError
from monitoring.domain.settings.oidc import OidcSettings
from monitoring.intake.matching.hospital_codes import resolve_hospital_codes
from monitoring.store import access, cases, users
from monitoring.store.database import Store
from monitoring.store.tables import Db
from monitoring.store.users import Role, User
from monitoring.web import accounts

Claims = Mapping[str, Any]


def sign_in(store: Store, settings: OidcSettings, claims: Claims) -> str:
    """Create or update the user for verified `claims`, and return a new session's secret.

    Raise `InputError` if access is denied. An account from an earlier sign-in is then removed.
    """
    # Only the issuer and subject identify a person: a name can change, or be given to another.
    identity = f"{claims['iss']} {claims['sub']}"
    if claims.get("email_verified") in (False, "false"):
        claims = {name: value for name, value in claims.items() if name != "email"}
    claimed_name = next(iter(get_claim_values(claims, settings.name_claim)), "")
    with store.begin_write() as db:
        existing_name = users.find_name_by_identity(db, identity)
        name = existing_name or accounts.normalise_user_name(claimed_name)
        try:
            user = _map_claims(name, claims, settings, _list_known_hospitals(db, store))
            if not existing_name:
                _check_new_name(db, name, settings)
        except InputError as error:
            access_error = error
            if existing_name:
                users.remove_user(db, existing_name)
            is_loggable = accounts.USER_NAME_PATTERN.fullmatch(name)
            actor = name if is_loggable else "unknown"
            access.log_access(db, actor, "was refused single sign-on", str(error))
        else:
            _save_user(db, user, identity)
            return accounts.start_session(db, store, name, "single sign-on")
    raise access_error


def get_claim_values(claims: Claims, name: str) -> list[str]:
    """Return the values of a claim. `name` may be a dotted path, such as "realm_access.roles"."""
    value: Any = claims
    for key in [name] if name in claims else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    items = value if isinstance(value, list) else [value]
    return [text for item in items if type(item) in (str, int) and (text := str(item).strip())]


def _map_claims(
    name: str, claims: Claims, settings: OidcSettings, hospital_codes: Collection[str]
) -> User:
    matching_rules = (
        rule for rule in settings.rules if rule.value in get_claim_values(claims, rule.claim)
    )
    if (rule := next(matching_rules, None)) is None:
        raise InputError("no role in this audit is assigned to this account")
    user = User(name, Role(rule.role))
    if user.role == Role.LEAD:
        code = rule.hospital.strip() or _get_single_value(claims, rule.hospital_claim, "hospital")
        (code,) = resolve_hospital_codes([code], hospital_codes)
        if code not in hospital_codes:
            raise InputError(f"the hospital code {code!r} is not part of this audit")
        return replace(user, hospital=code)
    if user.role == Role.SURGEON:
        code = rule.surgeon.strip() or _get_single_value(claims, rule.surgeon_claim, "surgeon")
        return replace(user, surgeon=code)
    return user


def _get_single_value(claims: Claims, claim_name: str, description: str) -> str:
    values = set(get_claim_values(claims, claim_name))
    if len(values) != 1:
        raise InputError(
            f"the claim {claim_name} must hold one {description} code, and holds {len(values)}"
        )
    return values.pop()


def _list_known_hospitals(db: Db, store: Store) -> set[str]:
    settings = store.workspace.settings
    return {*cases.list_hospital_codes(db), *settings.hospitals, *settings.current_codes}


def _check_new_name(db: Db, name: str, settings: OidcSettings) -> None:
    if not accounts.USER_NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"the claim {settings.name_claim} must hold a word or a verified email address"
        )
    # Linking by name would give the account to whoever can claim that name at the provider.
    if users.get_account(db, name):
        raise InputError(f"another account already has the name {name}")


def _save_user(db: Db, user: User, identity: str) -> None:
    account = users.get_account(db, user.name)
    if account is None:
        users.add_user(db, user, identity=identity)
    elif account.user != user:
        users.update_role(db, user)
    else:
        return
    action = "changed role" if account else "added user"
    access.log_access(db, "single sign-on", action, accounts.describe_user(user))

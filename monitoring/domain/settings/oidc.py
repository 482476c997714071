"""Settings for single sign-on through OpenID Connect: `[portal.oidc]`."""

import os
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from monitoring.domain.config_files import StrictModel
from monitoring.domain.errors import ConfigurationError

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class AccessRule(StrictModel):
    """Gives `role` to a user whose `claim` equals `value`, or is a list that contains it."""

    claim: str = Field(default="groups", min_length=1)
    """The claim to test; a nested one is a dotted path, such as `realm_access.roles`."""
    value: str = Field(min_length=1)
    """The text that the claim must equal or list, exactly."""
    role: Literal["operator", "lead", "on-call", "surgeon"]
    """The role that a matching user gets."""
    hospital: str = ""
    """The hospital code of every lead that this rule matches."""
    hospital_claim: str = ""
    """The claim that holds a lead's hospital code, in place of `hospital`."""
    surgeon: str = ""
    """The code of the surgeon that this rule matches."""
    surgeon_claim: str = ""
    """The claim that holds a surgeon's code, in place of `surgeon`."""

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        for role, setting, sources in (
            ("lead", "hospital", (self.hospital, self.hospital_claim)),
            ("surgeon", "surgeon", (self.surgeon, self.surgeon_claim)),
        ):
            if sum(bool(source.strip()) for source in sources) != (self.role == role):
                raise ValueError(
                    f"a {role} needs either `{setting}` or `{setting}_claim`, "
                    "and the other roles take neither"
                )
        return self


class OidcSettings(StrictModel):
    issuer: str
    """The provider's https address, under which `/.well-known/openid-configuration` is found."""
    client_id: str = Field(min_length=1)
    """The portal's client id at the provider."""
    client_secret: str = Field(default="", repr=False)
    """The client's secret, or `env:NAME` to read it from an environment variable."""
    label: str = "your organisation’s account"
    """The words after "Sign in with" on the button."""
    scopes: tuple[str, ...] = ("email", "profile")
    """The scopes to request in addition to `openid`."""
    name_claim: str = "email"
    """The claim that gives a new user's name."""
    rules: tuple[AccessRule, ...] = ()
    """The first matching rule gives the role, and a user who matches none has no access."""

    @field_validator("issuer")
    @classmethod
    def _require_tls(cls, issuer: str) -> str:
        url = urlsplit(issuer)
        is_local = url.scheme == "http" and url.hostname in LOOPBACK_HOSTS
        if not url.hostname or not (url.scheme == "https" or is_local):
            raise ValueError("write the provider's https:// address")
        return issuer

    def resolve_client_secret(self) -> str:
        if not self.client_secret.startswith("env:"):
            return self.client_secret
        variable = self.client_secret.removeprefix("env:")
        if not (secret := os.environ.get(variable)):
            raise ConfigurationError(
                f"portal.oidc.client_secret: set the environment variable {variable}"
            )
        return secret

"""Says where a log is, and how to log in to it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from berth.model.errors import InputError

OAUTHBEARER = "OAUTHBEARER"
SASL_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", OAUTHBEARER)


@dataclass(frozen=True)
class Security:
    """How to reach a broker. A CA or a certificate turns TLS on, and a user or OAUTHBEARER turns SASL on."""

    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    sasl_mechanism: str = SASL_MECHANISMS[0]
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    password_file: str | None = None
    """Takes the place of `password`, and is read again for each login."""
    token_file: str | None = None
    token_url: str | None = field(default=None, repr=False)
    """An OAuth token endpoint, at which the user and the password are the client's id and secret."""
    token_scope: str | None = None


@dataclass(frozen=True)
class Location:
    """A directory, or else Kafka's bootstrap addresses, separated by commas."""

    directory: Path | None = None
    kafka: str = ""
    prefix: str = "berth"
    security: Security = Security()

    def __str__(self) -> str:
        return (
            str(self.directory) if self.directory else f"Kafka at {self.kafka} under the prefix {self.prefix}"
        )


def read_secret_file(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None

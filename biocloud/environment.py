"""Reads the settings that a lab chooses, and stops with a message that names a wrong one."""

import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.core.exceptions import ImproperlyConfigured
from environ import Env

env = Env()


def data_dir(*, demo: bool) -> Path:
    shared = Path(env.str("XDG_DATA_HOME", "") or Path.home() / ".local/share")
    lab = Path(env.str("BIOCLOUD_DATA_DIR", "") or shared / "biocloud").expanduser().absolute()
    directory = lab / "demo" if demo else lab
    try:
        lab.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise ImproperlyConfigured(f"BIOCLOUD_DATA_DIR: cannot keep data in {directory}: {error.strerror}.") from error
    return directory


def secret_key(directory: Path) -> str:
    path = directory / "secret_key"
    if not path.exists():
        # Linked into place whole, so that two processes starting at once agree on one key.
        with tempfile.NamedTemporaryFile("w", dir=directory) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            path.hardlink_to(draft.name)
    try:
        return path.read_text().strip()
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot read {path}: {error.strerror}. Run as the user who owns it.") from error


def public_url() -> SplitResult | None:
    text: str = env.str("BIOCLOUD_URL", "")
    if not text:
        return None
    with suppress(ValueError):
        url = urlsplit(text.lower())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and url.path in ("", "/"):
            # Browsers leave the usual port out of an origin.
            return url._replace(netloc=url.netloc.removesuffix(":443" if url.scheme == "https" else ":80"))
    raise ImproperlyConfigured(
        f"BIOCLOUD_URL: {text!r} must be an address with no path, such as https://gpu.lab.example."
    )


def database_server() -> dict[str, object]:
    """Django's settings for PostgreSQL; empty if the lab keeps to SQLite."""
    text = env.str("DATABASE_URL", "")
    if not text:
        return {}
    if text.startswith(("postgres://", "postgresql://")):
        with suppress(ValueError, ImproperlyConfigured):
            return dict(Env.db_url_config(text))
    raise ImproperlyConfigured("DATABASE_URL must be like postgresql://USER:PASSWORD@db.lab.example/biocloud.")


def mail_server() -> dict[str, object]:
    """Django's EMAIL_ settings; empty if the lab has set none."""
    text = env.str("EMAIL_URL", "")
    if not text:
        return {}
    with suppress(ValueError, ImproperlyConfigured):
        return dict(Env.email_url_config(text))
    raise ImproperlyConfigured("EMAIL_URL must be like smtp+tls://USER:PASSWORD@mail.lab.example:587.")


def oidc_provider() -> dict[str, str]:
    """Empty if the lab keeps to passwords."""
    given = {part: env.str(f"BIOCLOUD_OIDC_{part.upper()}", "") for part in ("issuer", "client_id", "client_secret")}
    if not any(given.values()):
        return {}
    if missing := [f"BIOCLOUD_OIDC_{part.upper()}" for part, value in given.items() if not value]:
        raise ImproperlyConfigured(f"{' and '.join(missing)} must be set too, for sign-in through OpenID Connect.")
    if not re.match(r"https://[^/]|http://(127\.0\.0\.1|localhost)([:/]|$)", given["issuer"]):
        raise ImproperlyConfigured(f"BIOCLOUD_OIDC_ISSUER: {given['issuer']!r} must begin with https://.")
    return given | {"name": env.str("BIOCLOUD_OIDC_NAME", "") or "your institute"}


def time_zone() -> str:
    name = env.str("BIOCLOUD_TIME_ZONE", "") or "UTC"
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ImproperlyConfigured(
            f"BIOCLOUD_TIME_ZONE: {name!r} is not a zone's name, such as Europe/Berlin."
        ) from error

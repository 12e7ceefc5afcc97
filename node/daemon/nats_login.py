"""Reading the secrets and certificates that `node.nats` points to. No error repeats one."""

import base64
import binascii
import os
import re
import ssl
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from mesh.carriers.nats.connection import Login, NatsAccess
from mesh.carriers.nats.connector import NatsConnector
from meshpost.errors import BadInput
from meshpost.units import KIB
from node.config.nats import NatsSettings, TlsSettings

MAX_SECRET = 64 * KIB

_SEED = re.compile(r"^\s*(SU[A-Z2-7]{56})\s*$", re.MULTILINE)
_JWT = re.compile(r"^\s*(eyJ[\w-]+\.[\w-]+\.[\w-]+)\s*$", re.MULTILINE)


def broker_for(settings: NatsSettings) -> NatsConnector:
    """What is wrong on this machine stops the start. What is wrong with the cluster does not."""
    # Taken out of the environment, which agents' processes inherit.
    names = filter(None, (settings.token_env, settings.password_env))
    login = partial(read_login, settings, {name: os.environ.pop(name, "") for name in names})
    access = NatsAccess(
        tuple(settings.url), settings.name, settings.replicas, settings.size, settings.keep
    )
    broker = NatsConnector(access, login)
    login()
    return broker


def read_login(settings: NatsSettings, environment: Mapping[str, str]) -> Login:
    def secret(key: str, file: Path | None, variable: str | None) -> str | None:
        if variable and not environment.get(variable, "").strip():
            raise BadInput(
                f"node.nats.{key}Env names a variable that is not set. Set it where the node "
                "is started."
            )
        if variable:
            return environment[variable].strip()
        return _read(f"{key}File", file) if file else None

    seed, jwt = _nkey(settings.credentials) if settings.credentials else (None, None)
    # One tls:// among the URLs is enough: the credentials must not go to the others in the clear.
    secure = any(url.startswith("tls:") for url in settings.url)
    tls = settings.tls or (TlsSettings() if secure else None)
    return Login(
        user=settings.user,
        password=secret("password", settings.password_file, settings.password_env),
        token=secret("token", settings.token_file, settings.token_env),
        seed=seed,
        jwt=jwt,
        tls=_context(tls) if tls else None,
        tls_first=bool(tls and tls.handshake_first),
    )


def _read(key: str, path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SECRET + 1)
    except OSError as error:
        raise _bad(key, path, f"cannot be read: {error.strerror}", "Check the path") from None
    except UnicodeError:
        raise _bad(key, path, "is not UTF-8 text", "Save it as that") from None
    if len(text) > MAX_SECRET or not text.strip():
        raise _bad(key, path, "is too long" if text.strip() else "is empty", "Check the path")
    return text.strip()


def _nkey(path: Path) -> tuple[str, str | None]:
    """A .creds file has a JWT and a seed; an nkey file has the seed alone."""
    text = _read("credentials", path)
    seed, jwt = _SEED.search(text), _JWT.search(text)
    if seed is None:
        raise _bad("credentials", path, "has no user's seed", "Give a .creds or an nkey file")
    packed = base64.b32decode(seed[1] + "======")
    if binascii.crc_hqx(packed[:-2], 0) != int.from_bytes(packed[-2:], "little"):
        raise _bad("credentials", path, "has a damaged seed", "Copy it again")
    return seed[1], jwt[1] if jwt else None


def _context(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
    except OSError as error:
        raise _bad("tls.ca", tls.ca, _unusable(error), "Give a PEM certificate") from None
    if tls.cert:
        try:
            context.load_cert_chain(tls.cert, tls.key, password="")  # Or OpenSSL would ask for it.
        except OSError as error:
            advice = "Give a PEM certificate and its key, without a passphrase"
            raise _bad("tls.cert", tls.cert, f"or its key {_unusable(error)}", advice) from None
    return context


def _unusable(error: OSError) -> str:
    return (
        "is not usable" if isinstance(error, ssl.SSLError) else f"cannot be read: {error.strerror}"
    )


def _bad(key: str, path: Path | None, fault: str, advice: str) -> BadInput:
    return BadInput(f"node.nats.{key}: {path} {fault}. {advice}.")

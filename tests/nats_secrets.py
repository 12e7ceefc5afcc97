"""Throwaway nkeys, JWTs and certificates for the NATS servers that tests start."""

import base64
import json
import os
import subprocess

import nkeys

from tests.programs import need


def new_nkey(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def _jwt(issuer, subject, kind, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    heading = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "iat": 1,
        "nats": {"type": kind, "version": 2, **claims},
    }
    signed = b".".join(encoded(json.dumps(part).encode()) for part in (heading, body))
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def operator_mode():
    """A server's settings, and the text of a .creds file that it accepts."""
    operator, user = new_nkey(nkeys.PREFIX_BYTE_OPERATOR), new_nkey(nkeys.PREFIX_BYTE_USER)
    system, account = new_nkey(nkeys.PREFIX_BYTE_ACCOUNT), new_nkey(nkeys.PREFIX_BYTE_ACCOUNT)
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(("conn", "imports", "exports"), -1) | {"wildcards": True}
    storing = limits | dict.fromkeys(("disk_storage", "mem_storage", "streams", "consumer"), -1)
    settings = {
        "operator": _jwt(operator, operator, "operator"),
        "system_account": system.public_key.decode(),
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key.decode(): _jwt(operator, system, "account", limits=limits),
            account.public_key.decode(): _jwt(operator, account, "account", limits=storing),
        },
    }
    parts = {
        "NATS USER JWT": _jwt(account, user, "user", **free),
        "USER NKEY SEED": user.seed.decode(),
    }
    creds = [
        f"-----BEGIN {kind}-----\n{text}\n------END {kind}------\n" for kind, text in parts.items()
    ]
    return settings, "\n".join(creds)


def certificate(folder, name):
    """The paths of a self-signed certificate for 127.0.0.1 and of its key."""
    cert, key = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    how = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    whom = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [need("openssl"), *how.split(), *whom, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key

"""A throwaway certificate authority."""

import secrets
from pathlib import Path
from typing import NamedTuple

from testbed.process import run

_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own = self._create("/CN=testbed", "-addext", "keyUsage=critical,keyCertSign")
        self.certificate = self._own.certificate

    def issue(self, subject: str, *extensions: str) -> KeyPair:
        """A new key and its certificate, in files of their own."""
        options = ["-CA", str(self._own.certificate), "-CAkey", str(self._own.key)]
        for extension in ("basicConstraints=critical,CA:FALSE", *extensions):
            options += ["-addext", extension]
        return self._create(subject, *options)

    def _create(self, subject: str, *options: str) -> KeyPair:
        stem = self._directory / secrets.token_hex(6)
        pair = KeyPair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        files = ("-out", pair.certificate, "-keyout", pair.key)
        run("openssl", "req", "-x509", "-days", "2", "-subj", subject, *_NEW_KEY, *files, *options)
        return pair

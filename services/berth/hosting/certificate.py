"""A serving certificate that is read again when its files change."""

import asyncio
import ssl
from pathlib import Path

import structlog

from berth.model.errors import InputError

_POLL_SECONDS = 1

log = structlog.get_logger()


class ReloadingCertificate:
    def __init__(self, cert_file: Path, key_file: Path) -> None:
        self._files = (cert_file, key_file)
        self._content = self._read()
        self.context = self._current = self._load()
        # Loading into a live context can leave it half changed, so each handshake is handed the newest.
        self.context.sni_callback = self._hand_over

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            content = self._read()
            if content == self._content:
                continue
            self._content = content
            try:
                self._current = self._load()
            except InputError as error:
                log.warning("keeping the old certificate", cause=str(error))
            else:
                log.info("certificate reloaded")

    def _hand_over(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current

    def _read(self) -> list[bytes]:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError:
            return []

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # Without a password, an encrypted key would prompt on the terminal.
            context.load_cert_chain(*self._files, password="")
        except OSError as error:
            cause = (
                "they are not a matching, unencrypted PEM pair"
                if isinstance(error, ssl.SSLError)
                else error.strerror
            )
            raise InputError(f"cannot serve with {self._files[0]} and {self._files[1]}: {cause}") from None
        return context

"""The server's one secret, and what is derived from it: cookies and the webhooks' secrets."""

from __future__ import annotations

import base64
import hmac
import os
import re
import secrets
import shlex
import tempfile
from pathlib import Path

from wakeful.core.errors import UsageError
from wakeful.core.files import read_text
from wakeful.core.settings import Settings

SESSION_SECONDS = 30 * 86400


class Token:
    def __init__(self, text: str) -> None:
        if not re.fullmatch(r"[!-~]+", text):
            raise UsageError("The token must be visible ASCII characters, with no spaces.")
        self.text = text
        # Browsers share cookies between the ports of a host, so each server names its own.
        self.cookie_name = f"wakeful_{self._derive('cookie name').hex()[:6]}"

    def matches(self, given: str) -> bool:
        return _same(given, self.text)

    def session(self, ends_at: int) -> str:
        """Return a cookie's value.

        It proves that its holder knew the token, and does not reveal it.
        """
        return f"{ends_at}.{self._derive(f'session {ends_at}').hex()}"

    def admits(self, session: str, now: float) -> bool:
        found = re.match(r"[0-9]{1,12}(?=\.)", session)
        ends_at = int(found[0]) if found else 0
        return ends_at > now and _same(session, self.session(ends_at))

    def webhook_secret(self, routine: str) -> str:
        return "whsec_" + base64.b64encode(self._derive(f"webhook {routine}")).decode()

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self.text.encode(), purpose.encode(errors="replace"), "sha256")


def load_token(settings: Settings) -> Token:
    """Return the configured token, or else that of the home folder, made on first use."""
    if settings.token:
        return Token(settings.token)
    path = settings.home / "token"
    try:
        if not path.exists():
            _generate(path)
        is_shared = path.stat().st_mode & 0o077
    except OSError as error:
        raise UsageError(f"The token cannot be kept in {path}: {error.strerror}.") from None
    if is_shared:
        fix = f"chmod 600 {shlex.quote(str(path))}"
        raise UsageError(f"{path} holds the token, but other users can read it. Run: {fix}")
    if not (text := read_text(path, what="token file").strip()):
        raise UsageError(f"{path} is empty. Delete it, and a new token is made.")
    return Token(text)


def _generate(path: Path) -> None:
    """Create the token's file atomically. Of two servers that start together, one wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())

"""Telling URLs from paths, and keeping credentials out of them."""

from __future__ import annotations

import re
from typing import Any

from ..problems import ConfigError

# A password may hold a slash. A name alone is a token for HTTP, and no secret elsewhere.
_USER = re.compile(r"(?<=://)[^\s/]*:(?!\d+/)\S*@|(?:(?<=http://)|(?<=https://))[^\s/]*@", re.I)
_QUERY = re.compile(r"(://[^\s?]*\?)\S+")


def is_url(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"[A-Za-z][\w+.:-]+://", value))


def hide_credentials(text: str) -> str:
    """Return the text with stars for the user part and the query of each URL in it."""
    return _QUERY.sub(r"\1***", _USER.sub("***@", text))


def require_no_credentials(text: str) -> None:
    """Raise for a URL that may hold a secret, since settings go into logs and checkpoints."""
    if (hidden := hide_credentials(text)) != text:
        fix = "Put credentials in the store's usual place, such as ~/.aws/credentials or ~/.netrc."
        raise ConfigError("a URL may have no user part and no query", path=hidden, fix=fix)

"""Keeping tokens and passwords out of messages, which end up in logs and bug reports."""

import os
import re

_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "WANDB_API_KEY", "VLLM_API_KEY")
# A shorter value, such as a placeholder "1", would blank out ordinary text.
_SHORTEST_SECRET = 8
_SECRET = re.compile(
    r"""(?<=://)(?<!ssh://)[^\s/?#]+(?=@)       # user:password in an address
    | \bhf_[A-Za-z0-9]{30,}                     # a hub token
    | (?P<name>[?&](?:[\w-]{0,30}(?:token|signature|credential|password|secret)
        | (?:api|access)?[_-]?key | sig)=)[^\s&'"]+
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redacted(text: str) -> str:
    """Return the text with `***` in the place of every credential."""
    for value in map(os.environ.get, _VARIABLES):
        if value and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _SECRET.sub(lambda found: f"{found['name'] or ''}***", text)


def holds_credential(text: str) -> bool:
    return bool(_SECRET.search(text))

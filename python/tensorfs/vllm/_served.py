"""Which weights this worker serves, for the keys of the KV that it computes with them."""

import functools
import secrets
from typing import Any

weights = ""  # until they are named


def forget() -> None:
    """They are about to change, into ones that no other engine can be known to have."""
    global weights
    weights = secrets.token_hex()


@functools.cache
def watch(owner: type, name: str) -> None:
    """For a method that writes weights, of which vLLM tells no connector."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        forget()
        try:
            return method(*arguments, **keywords)
        except BaseException:
            forget()  # it may have named them by then
            raise

    setattr(owner, name, watched)

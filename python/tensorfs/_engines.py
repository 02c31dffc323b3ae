"""What the plug-ins for other people's engines have in common."""

import contextlib
from collections.abc import Iterator
from importlib import metadata


@contextlib.contextmanager
def importing(engine: str, working_versions: str) -> Iterator[None]:
    """Around a plug-in's imports from its engine: names the versions that have what is missing."""
    try:
        yield
    except ImportError as error:
        found = next((each.version for each in metadata.distributions(name=engine)), None)
        raise ImportError(
            f"tensorfs's plug-in works with {engine} {working_versions}, and "
            f"{f'this is {found}' if found else 'none is installed'}: {error}"
        ) from error

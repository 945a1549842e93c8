"""The folders that planning and staging both name. A build with nothing to do never loads staging."""

from dataclasses import dataclass, field

BUNDLE = "bundle"
SYMBOLS = "symbols"


@dataclass(frozen=True)
class PrivateFolders:
    """This machine's folders. Where they are changes no result, so they are not signed."""

    folders: tuple[str, ...] = field(compare=False)

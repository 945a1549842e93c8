"""From `cache=` to a cache."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.cache.entries import BuildCache, Shelf
from crossdeploy.cache.folder import FolderShelf
from crossdeploy.core.errors import UserError
from crossdeploy.provision.store import Store


def open_cache(address: str, limit: int, store: Store) -> BuildCache | None:
    """A bucket is used behind the default folder, so that each result crosses the network once."""
    if address.lower() == "none":
        return None
    remote = address.startswith("s3://") and bool(address[5:6].strip("/"))
    if "://" in address and not remote:
        raise UserError(f"cache={address} is not a cache", "give a folder, s3://BUCKET/PREFIX or none")
    folder = Path(address).expanduser().absolute() if address and not remote else store.home / "cache"
    shelves: list[Shelf] = [FolderShelf(folder, limit)]
    if remote and not store.offline:
        from crossdeploy.cache.s3 import S3Shelf

        shelves.append(S3Shelf(address, store))
    return BuildCache(shelves)

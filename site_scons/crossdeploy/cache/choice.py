"""From `cache=` to a cache."""

from __future__ import annotations

from pathlib import Path

from crossdeploy.cache.entries import BuildCache, Storage
from crossdeploy.cache.folder import FolderStorage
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
    storages: list[Storage] = [FolderStorage(folder, limit)]
    if remote and not store.offline:
        from crossdeploy.cache.s3 import S3Storage

        storages.append(S3Storage(address, store))
    return BuildCache(storages)

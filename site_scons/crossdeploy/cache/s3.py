"""The cache's storage in an S3 bucket, through boto3, which is installed on first use."""

from __future__ import annotations

import contextlib
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crossdeploy.core.errors import UserError
from crossdeploy.provision.store import Store

REQUIREMENTS = ("boto3==1.45.8", "botocore==1.45.8")
_ABSENT = ("404", "NoSuchKey")
# To a reader who may not list the bucket, S3 says of a missing key that it is forbidden.
_ABSENT_TO_A_READER = (*_ABSENT, "403", "AccessDenied")


class S3Storage:
    """Credentials, region and endpoint are found as AWS's own tools find them."""

    def __init__(self, address: str, store: Store) -> None:
        self.address = address
        self.bucket, _, prefix = address.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.store = store
        self._client: Any = None
        self._connecting = threading.Lock()

    def __str__(self) -> str:
        return self.address

    def _connect(self) -> Any:
        try:
            python = self.store.tool_environment(REQUIREMENTS, "S3 client")
        except UserError as error:
            raise OSError(error.cause) from None
        sys.path += map(str, python.parent.parent.glob("lib/python*/site-packages"))
        import boto3
        from botocore.config import Config

        config = Config(
            connect_timeout=5,
            read_timeout=30,
            retries={"total_max_attempts": 2},
            # Many S3-compatible servers refuse boto3's default checksums, and we check our own hashes.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.session.Session().client("s3", config=config)

    @contextlib.contextmanager
    def _using(self, harmless: tuple[str, ...]) -> Iterator[Any]:
        try:
            with self._connecting:
                self._client = self._client or self._connect()
            yield self._client
        except OSError:
            raise
        except Exception as error:  # boto3, botocore and urllib3 share no base class
            if (getattr(error, "response", None) or {}).get("Error", {}).get("Code") in harmless:
                return
            raise OSError(str(error)) from None

    def has(self, name: str) -> bool:
        with self._using(_ABSENT_TO_A_READER) as client:
            return bool(client.head_object(Bucket=self.bucket, Key=self.prefix + name))
        return False

    def get(self, name: str, target: Path) -> bool:
        with self._using(_ABSENT_TO_A_READER) as client:
            body = client.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"]
            with target.open("wb") as file:
                shutil.copyfileobj(body, file, 1 << 20)
            return True
        return False

    def put(self, name: str, source: Path) -> None:
        with self._using(()) as client:
            client.upload_file(str(source), self.bucket, self.prefix + name)

    def discard(self, name: str) -> None:
        with self._using(_ABSENT) as client:
            client.delete_object(Bucket=self.bucket, Key=self.prefix + name)

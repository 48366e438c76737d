"""Amazon S3 and the stores that speak its protocol, with the AWS clients' usual settings."""

import zlib
from typing import Any

from botocore.exceptions import ConnectionError as UnreachableError
from botocore.exceptions import NoCredentialsError, PartialCredentialsError
from s3fs import S3FileSystem

from components.core.errors import CroplineError
from components.core.storage.bucket import BucketStore, Entry

_DELETE_BATCH = 1000  # The most that S3 takes.
_ENDPOINT = "For a store other than Amazon's, set AWS_ENDPOINT_URL."


class S3Store(BucketStore):
    def filesystem(self) -> Any:
        # With more concurrency, s3fs asks for an object's size before each read.
        return S3FileSystem(use_listings_cache=False, max_concurrency=1)

    def modified_ns(self, entry: Entry) -> int:
        # S3's times are whole seconds. The ETag tells apart two contents within one second.
        fraction = zlib.crc32(entry["ETag"].strip('"').encode()) % 10**9
        return int(entry["LastModified"].timestamp()) * 10**9 + fraction

    def delete(self, paths: list[str]) -> None:
        # s3fs's `rm` reads paths as globs, and says nothing of an object that wasn't deleted.
        bucket = paths[0].split("/")[2]
        keys = [{"Key": path.removeprefix(f"s3://{bucket}/")} for path in paths]
        for start in range(0, len(keys), _DELETE_BATCH):
            batch = {"Objects": keys[start : start + _DELETE_BATCH], "Quiet": True}
            reply = self.filesystem().call_s3("delete_objects", Bucket=bucket, Delete=batch)
            for kept in reply.get("Errors", ()):
                raise CroplineError(
                    f"S3 didn't delete s3://{bucket}/{kept['Key']}: {kept.get('Message')}"
                )

    def left_by(self, names: list[str]) -> list[str]:
        # SeaweedFS has real folders, and goes on listing an empty one for some minutes.
        folders = {name[:n] for name in names for n in range(len(name)) if name[n - 1 : n] == "/"}
        return sorted(folders | {""} if names else (), reverse=True)

    def is_refused_create(self, error: Exception) -> bool:
        # s3fs knows only Amazon's wording of the first. The second is for writes that overlap.
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
        return code in ("PreconditionFailed", "ConditionalRequestConflict")

    def explanation(self, path: str, error: Exception) -> str:
        if isinstance(error, NoCredentialsError | PartialCredentialsError):
            return (
                f"{path} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                f"AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=true. {_ENDPOINT}"
            )
        if isinstance(error, PermissionError):
            return (
                f"S3 refused access to {path}: {str(error).rstrip('.')}. Check the credentials, "
                f"and what they may do in that bucket. {_ENDPOINT}"
            )
        advice = f" {_ENDPOINT}" * isinstance(error, UnreachableError)
        return f"S3 failed on {path}: {error}{advice}"

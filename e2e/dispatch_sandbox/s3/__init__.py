"""An S3 store beside the cluster: MinIO, on a machine of its own."""

from dispatch_sandbox.s3.store import minio_program

__all__ = ["minio_program"]

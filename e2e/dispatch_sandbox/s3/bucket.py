"""Creates a bucket with one signed request, so that the sandbox needs no S3 client."""

import hashlib
import hmac
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from dispatch_sandbox.commands import SandboxError


def create(bucket: str, environment: Mapping[str, str]) -> bool:
    """Returns False while the store is still starting."""
    host = urlsplit(environment["AWS_ENDPOINT_URL"]).netloc
    try:
        with closing(HTTPConnection(host, timeout=10)) as connection:
            connection.request("PUT", f"/{bucket}", headers=_signed_headers(host, bucket, environment))
            response = connection.getresponse()
            body = response.read().decode(errors="replace")
    except (OSError, HTTPException):
        return False
    if response.status == HTTPStatus.SERVICE_UNAVAILABLE:
        return False
    # A conflict means that an earlier request made the bucket, and its answer was lost.
    if response.status not in (HTTPStatus.OK, HTTPStatus.CONFLICT):
        raise SandboxError(f"the S3 store refuses to create the bucket {bucket}: {body}")
    return True


def _signed_headers(host: str, bucket: str, environment: Mapping[str, str]) -> dict[str, str]:
    """AWS Signature Version 4, for a PUT with no body."""
    now, empty = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"), hashlib.sha256().hexdigest()
    headers = {"host": host, "x-amz-content-sha256": empty, "x-amz-date": now}
    names, lines = ";".join(headers), "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = f"PUT\n/{bucket}\n\n{lines}\n{names}\n{empty}"
    scope = f"{now[:8]}/{environment['AWS_REGION']}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = f"AWS4{environment['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in (*scope.split("/"), text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={environment['AWS_ACCESS_KEY_ID']}/{scope},SignedHeaders={names},Signature={signature.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}

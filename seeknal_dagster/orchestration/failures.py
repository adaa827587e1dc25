"""Errors as `dagster.Failure`. Dagster stores and shows their text, so secrets are masked here."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import SeeknalDagsterError


def create_failure(message: str, allow_retries: bool = True) -> dg.Failure:
    """Return a failure with the secrets in `message` masked."""
    return dg.Failure(secrets.mask_secrets(message), allow_retries=allow_retries)


@contextmanager
def convert_errors_to_failures() -> Iterator[None]:
    """Replace a SeeknalDagsterError from the block with a failure that has no chained error."""
    try:
        yield
    except SeeknalDagsterError as error:
        raise create_failure(str(error)) from None

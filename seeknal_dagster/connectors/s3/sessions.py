"""A botocore session that also sees the AWS_* variables of .env, which `os.environ` lacks."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module

PROVIDER_VARIABLES = frozenset(
    {"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"}
    | {"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"}
    | {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"}
)
"""The variables that select a credential provider."""

_WEB_IDENTITY_KEYS = ("web_identity_token_file", "role_arn", "role_session_name")


def get_dotenv_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty AWS_* variables of `environ` that `os.environ` lacks."""
    return {
        name: value
        for name, value in environ.items()
        if name.startswith("AWS_") and value and name not in os.environ
    }


def create_session(environ: Mapping[str, str]) -> Any:
    """Return a botocore session that is configured from `environ`."""
    session = import_optional_module("botocore.session", "s3").Session()
    if not (variables := get_dotenv_variables(environ)):
        return session
    for setting, (_, names, _, convert) in session.SESSION_VARIABLES.items():
        names = [names] if isinstance(names, str) else names or []
        value = next(filter(None, map(variables.get, names)), None)
        if value and not any(name in os.environ for name in names):
            session.set_config_variable(setting, convert(value) if convert else value)
    _replace_credential_providers(session, environ, variables)
    return session


def _replace_credential_providers(
    session: Any, environ: Mapping[str, str], variables: Mapping[str, str]
) -> None:
    credentials = import_optional_module("botocore.credentials", "s3")
    resolver = session.get_component("credential_provider")
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        resolver.remove("iam-role")
    if any(name.startswith("AWS_CONTAINER_") for name in variables):
        resolver.insert_before("container-role", credentials.ContainerProvider(environ))
    if "AWS_WEB_IDENTITY_TOKEN_FILE" in variables:
        values = {key: environ.get(f"AWS_{key.upper()}") for key in _WEB_IDENTITY_KEYS}
        endpoint = environ.get("AWS_ENDPOINT_URL_STS") or environ.get("AWS_ENDPOINT_URL")
        provider = credentials.AssumeRoleWithWebIdentityProvider(
            load_config=lambda: {"profiles": {"dotenv": values}},
            client_creator=partial(session.create_client, endpoint_url=endpoint),
            profile_name="dotenv",
        )
        resolver.providers.insert(0, provider)

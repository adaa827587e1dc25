"""The profile of a named environment, and its relation to the default environment."""

from dataclasses import dataclass, replace

from seeknal_dagster.graph.project import DEFAULT_ENV, Profile, Project

LOCATION_SETTINGS = (
    *("host", "port", "database", "dbname", "schema", "path", "catalog_uri", "uri", "warehouse"),
)
"""The connection settings that locate a database, as opposed to its credentials."""


@dataclass(frozen=True, kw_only=True)
class EnvironmentProfile(Profile):
    """The profile in profiles-NAME.yml, with the default profile that it replaces."""

    default_profile: Profile


def get_default_environment(project: Project) -> Project:
    """Return `project` with the connection locations that it has without `--env`.

    Credentials are omitted, because their environment variables may be unset.
    """
    profile = project.profile
    default_profile = (
        profile.default_profile if isinstance(profile, EnvironmentProfile) else profile
    )
    return get_environment_locations(project, DEFAULT_ENV, default_profile)


def get_environment_locations(project: Project, env: str, profile: Profile) -> Project:
    """Return `project` as `env`, with only the connection locations of `profile`."""
    retained_keys = ("type", "root", "endpoint", "url", *LOCATION_SETTINGS)
    connections = {
        name: {key: value for key, value in settings.items() if str(key).lower() in retained_keys}
        for name, settings in profile.connections.items()
    }
    return replace(project, env=env, profile=Profile(connections=connections))

"""The names of a fingerprint's parts.

Commits store these values, so they must not change. `reasons` has the wording that users see.
"""

CODE = "code"
PARAMETERS = "parameters"
INPUT_DATA = "input data"
HISTORY_KEYS = "list of history keys"

SOURCE_FILE = "source file"
SNAPSHOT = "snapshot"
SAVED_STATE = "saved state"
CONTEXTS = "contexts"
ENTITY_KEYS = "set of entity keys"

# The params of decorated functions, scripts, code nodes and templates, in that order.
FUNCTION_PARAMS = "choice of params"
SCRIPT_PARAMS = "run's params"
OPTIONS = "options"
PARAMETER_VALUES = "parameter values"

PACKAGES = "set of packages"
LOCAL_PACKAGE = "local package"

CHECKS = "set of checks"
TARGETS = "list of targets"
DESTINATION = "destination"
REDIRECTION = "held state"

ENVIRONMENT_PARTS = frozenset({TARGETS, DESTINATION, REDIRECTION})
"""The parts that differ between environments for the same definition."""

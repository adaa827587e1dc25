"""One typed function per user operation, for any front end. Nothing here prints or prompts."""

"""What all destinations share: addresses, `--env` redirection, guards and writer identity."""

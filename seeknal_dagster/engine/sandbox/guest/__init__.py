"""Code that runs inside the sandbox. The rest of the package never imports it."""

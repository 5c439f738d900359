"""The sandbox: what a command may reach, and how bubblewrap or `sandbox-exec` enforces that."""

"""The runner under every command that writes files."""

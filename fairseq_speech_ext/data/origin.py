"""Import these names from `formats.origin`."""

from ..formats.origin import *  # noqa: F403

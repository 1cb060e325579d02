"""Packs on disk. docs/packs.md describes the format."""

"""The parts of `infer`: find the `inputs`, `scan` each, `plan` its clips, and `report`.

Without a checkpoint, `voice` scores the pauses. `text` transcribes, and changes their scores.
"""

"""The parts of `infer`: find the `inputs`, `scan` each, `plan` its clips, and `report`."""

"""The steps of `infer`: find the `inputs`, `scan` each, `plan` its clips, give an `account`."""

#!/usr/bin/env bash
# Gives the tests an S3 server, `rclone serve s3`, which rclone has had since 1.65.
set -euo pipefail

serves_s3() { [[ $(rclone serve --help 2>&1) == *" s3 "* ]]; }

serves_s3 && exit
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.venv/rclone" --channel conda-forge 'rclone>=1.65'
    ln -sf ../rclone/bin/rclone .venv/bin/rclone
fi
serves_s3 || echo "The tests of S3 will be skipped. For them, install micromamba or rclone 1.65 or later." >&2

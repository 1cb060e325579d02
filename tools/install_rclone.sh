#!/usr/bin/env bash
# Gives the tests an S3 server, `rclone serve s3`, which rclone has had since 1.65.
set -euo pipefail

serves_s3() { [[ $(rclone serve --help 2>&1) == *" s3 "* ]]; }

serves_s3 && exit
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.venv/rclone" --channel conda-forge 'rclone>=1.65'
    ln -sf ../rclone/bin/rclone .venv/bin/rclone
elif [[ $EUID == 0 ]] && command -v apt-get >/dev/null; then
    apt-get update && apt-get install -y rclone
fi
serves_s3 || {
    echo "The tests of URLs need rclone 1.65 or later. Install it, or micromamba." >&2
    exit 1
}

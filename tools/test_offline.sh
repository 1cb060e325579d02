#!/usr/bin/env bash
# Runs the commands of "Without a network" in docs/install.md. Run it through `make test-offline`.
# The node is a network namespace with no route, an empty home, and no settings of pip.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)

# documented N: the section's Nth block of commands.
documented() {
    awk -v wanted="$1" '
        /^## / { inside = /Without a network/ }
        inside && /^```/ { fences++; next }
        inside && fences == 2 * wanted - 1' "$checkout/docs/install.md"
}

on_the_node() {
    eval "$(documented 2)"
    pip check
    fairseq-speech sample corpus --utterances 8
    python -c 'import runpy, pathlib, sys
faces = runpy.run_path(sys.argv[1])
faces["save_video"](pathlib.Path("faces/a.mp4"), [faces["scene"]()] * 25)' \
        "$checkout/tests/av_hubert/crops/faces.py"
    eval "$(documented 3)"
    fairseq-speech prepare vec2wav corpus --out kaldi --encoder offline/encoder --clusters 8 \
        --valid-every 4
    fairseq-hydra-train --config-dir "$(fairseq-speech config-dir)" --config-name set_expander_tiny \
        common.user_dir="$(fairseq-speech user-dir)" task.data=sets task.set_size=16 \
        optimization.max_update=2
    mv offline/encoder moved
    fairseq-speech infer masked_set corpus/audio --checkpoint checkpoints/checkpoint_last.pt \
        --encoder moved --out new.npy
    ls crops/video/a.mp4 new.npy
}

if [[ ${1:-} == node ]]; then
    set -x
    on_the_node
    exit
fi

without_network=(unshare --map-root-user --net)
"${without_network[@]}" true || {
    echo "make test-offline: needs Linux's unshare, and the right to make a user namespace" >&2
    exit 2
}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/login" "$work/node"
git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C "$work/login" -x

cd "$work/login"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv env
# shellcheck source=/dev/null
. env/bin/activate
# An encoder of the same family, with a third of WavLM-Large's weights.
eval "$(documented 1 | sed 's|microsoft/wavlm-large|facebook/wav2vec2-base-960h|')"
mv offline ../node

cd ../node
"${without_network[@]}" env -i HOME="$PWD" PATH="$PATH" PIP_CONFIG_FILE=/dev/null \
    bash "$checkout/tools/test_offline.sh" node
echo "installed and ran without a network"

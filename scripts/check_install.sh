#!/usr/bin/env bash
# Install the wheel as a user would, outside the checkout, score each kind of input there, and add a method.
# usage: check_install.sh [FOLDER]    A named folder is kept. TORCH_FROM may name an environment to link PyTorch from.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=${1:-$(mktemp -d)}
[[ $# -gt 0 ]] || trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
export TENOR_CACHE=$work/cache

"${PYTHON:-python3}" -m venv "$work/venv"
PATH=$work/venv/bin:$PATH
cd "$work"
if [[ ${TORCH_FROM:-} ]]; then
    # With its CUDA libraries it is gigabytes.
    find "$TORCH_FROM"/lib/python*/site-packages -mindepth 1 -maxdepth 1 | grep -E '/(torch|functorch|triton|nvidia|cuda)[^/]*$' |
        while read -r package; do ln -s "$package" venv/lib/python*/site-packages/; done
fi
pip wheel --quiet --no-deps --wheel-dir dist "$root"
pip install --quiet --no-compile dist/*.whl
cp -r "$root/examples" .
python "$root/scripts/check_scores.py"
python "$root/scripts/follow_guide.py" "$root/docs/adding-a-method.md"

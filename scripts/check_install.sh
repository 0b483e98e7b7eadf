#!/usr/bin/env bash
# Install the wheel as a user would, outside the checkout, score each kind of input there, and add a method.
# usage: check_install.sh newest|lowest [FOLDER]    A named folder is kept; TORCH may name another PyTorch.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=${2:-$(mktemp -d)}
[[ $# -gt 1 ]] || trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
export TENOR_CACHE=$work/cache

"${PYTHON:-python3}" -m venv "$work/venv"
PATH=$work/venv/bin:$PATH
cd "$work"
pip wheel --quiet --no-deps --wheel-dir dist "$root"
if [[ $1 == lowest ]]; then
    pip install --quiet uv
    uv pip install --quiet --no-cache --python venv --resolution lowest-direct \
        --requirements "$root/pyproject.toml" --extra serve --extra onnx --extra ray dist/*.whl
else
    # PyTorch goes first, so that no other package picks a build of it.
    pip install --quiet --no-compile "${TORCH:-$(grep '^torch==' "$root/constraints.txt")}"
    pip install --quiet --no-compile dist/*.whl
fi
cp -r "$root/examples" .
python "$root/scripts/check_scores.py"
python "$root/scripts/follow_guide.py" "$root/docs/adding-a-method.md"

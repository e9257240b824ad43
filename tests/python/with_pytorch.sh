#!/bin/sh
# Runs Python with these arguments, or skips the test if that Python lacks PyTorch or pytest.
python=${LOCKSTEP_TEST_PYTHON:-python3}
if "$python" -c 'import importlib.util as u; exit(None in map(u.find_spec, ["torch", "pytest"]))'; then
  exec "$python" "$@"
fi
echo "needs PyTorch and pytest, which ./dev python installs"
exit 77

#!/usr/bin/env bash
# Writes the generated gRPC code into the folder given, by default hangwatch/rpc.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-hangwatch/rpc}

# Generated code refuses a runtime older than its generator, and TensorFlow 2.15 holds protobuf
# below 5. So the generator is old, and has an environment of its own.
tools=.venv-protoc
if [ ! -e $tools/.ready ]; then
  "${PYTHON:-python3}" -m venv --without-pip $tools
  .venv/bin/uv pip install --quiet --python $tools grpcio-tools==1.59.5 mypy-protobuf==3.5.0 'setuptools<80'
  touch $tools/.ready
fi

draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT
PATH=$PWD/$tools/bin:$PATH $tools/bin/python -W ignore -m grpc_tools.protoc -Iproto \
  --python_out="$draft" --grpc_python_out="$draft" --mypy_out=quiet:"$draft" proto/hangwatch/v1/watch.proto
mkdir -p "$out"
for file in "$draft"/hangwatch/v1/*; do
  sed 's/^from hangwatch\.v1 import/from hangwatch.rpc import/' "$file" >"$out/$(basename "$file")"
done

#!/bin/sh
# sh study_curl.sh HOST:PORT FILE...: score the DICOM files of one study with curl.
# The body is a JSON header, then each file behind its length as four little-endian bytes.
set -eu
address=$1
shift
size=$(($(cat "$@" | wc -c) + 4 * $#))
header='{"inputs":[{"name":"dicom","datatype":"BYTES","shape":['$#'],"parameters":{"binary_data_size":'$size'}}]}'
{
  printf %s "$header"
  for file; do
    perl -e 'print pack "V", -s $ARGV[0]' "$file"
    cat "$file"
  done
} | curl --silent --show-error --fail-with-body --data-binary @- \
  --header "Inference-Header-Content-Length: ${#header}" "http://$address/v2/models/study/infer"

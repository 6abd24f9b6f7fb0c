#!/bin/sh
# Reads a range with grpcurl, which learns the protocol by reflection. Usage: read.sh HOST:PORT
# The last message's body is the labels, as little-endian 64-bit integers.
set -eu
ticket=$(printf '%s' '{"dataset": "digits", "start": 2, "stop": 6, "columns": ["label"]}' | base64 | tr -d '\n')
answer=$(grpcurl -plaintext -d "{\"ticket\": \"$ticket\"}" "$1" arrow.flight.protocol.FlightService/DoGet)
echo labels $(echo "$answer" | sed -n 's/.*"data_\{0,1\}[bB]ody": "\(.*\)".*/\1/p' | base64 -d | od -An -td8)

"""Reads a range with stock pyarrow, and queries it with DuckDB and Polars. Usage: read.py HOST:PORT"""

import json
import sys

import duckdb
import polars
from pyarrow import flight

client = flight.connect(f"grpc://{sys.argv[1]}")
table = client.do_get(flight.Ticket(json.dumps({"dataset": "digits", "start": 2, "stop": 6}))).read_all()
images = table["image"].combine_chunks().to_numpy_ndarray()

labels = table.select(["label"])
[(total,)] = duckdb.from_arrow(labels).sum("label").fetchall()
assert total == polars.DataFrame(labels)["label"].sum()
print("labels", *table["label"].to_pylist(), "pixels", images.sum())

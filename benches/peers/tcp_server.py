"""The limit for any protocol: sends a dataset's raw bytes down each TCP connection.

Usage: python tcp_server.py NAME=FILE.arrow
"""

import socket
import sys

import pyarrow as pa


def main() -> None:
    with pa.OSFile(sys.argv[1].split("=", 1)[1]) as file:
        values = memoryview(pa.ipc.open_file(file).get_batch(0)["tensor"].storage.values.buffers()[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"listening on tcp://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        while True:
            with listener.accept()[0] as connection:
                connection.sendall(values)


if __name__ == "__main__":
    main()

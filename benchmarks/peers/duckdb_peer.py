"""Runs each line of standard input on DuckDB, and answers with a line of JSON.

The time is taken here, so that it holds nothing but DuckDB's own work.
"""

import json
import sys
import time

import duckdb


def main(path: str, memory_limit: str) -> None:
    database = duckdb.connect(path, config={"memory_limit": memory_limit})
    database.execute("SET enable_progress_bar = false")
    for sql in sys.stdin:
        start = time.perf_counter()
        rows = database.execute(sql).fetchall()
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, [[str(value) for value in row] for row in rows]]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

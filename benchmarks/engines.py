"""DuckDB and Polars queries that count each run's passed rounds, as alternatives to this product.

Run it as `python engines.py duckdb|polars DIRECTORY`. The imports are lazy, so each engine pays only for its own.
"""

import json
import sys

lazy import duckdb
lazy import polars as pl


def count_passes_with_duckdb(directory: str) -> list[int]:
    """Return the sorted numbers of passed rounds of the runs under `directory`."""
    # Extracting one path is several times as fast as `read_json` with typed columns.
    query = """
        SELECT count(*) FILTER (len(verdicts) > 0 AND list_bool_and(verdicts)) FROM (
            SELECT run, [c.passed FOR c IN checks IF c.role = 'required'] AS verdicts FROM (
                SELECT parse_dirpath(filename) AS run,
                       from_json(json -> '$.metadata.check_results', '[{"passed": "BOOL", "role": "TEXT"}]') AS checks
                FROM read_ndjson_objects(?, filename = true)
            )
        ) GROUP BY run
    """
    return sorted(count for (count,) in duckdb.execute(query, [f"{directory}/*/*/*/*/*.jsonl"]).fetchall())


def count_passes_with_polars(directory: str) -> list[int]:
    """Return the sorted numbers of passed rounds of the runs under `directory`."""
    check_type = pl.Struct({"passed": pl.Boolean, "role": pl.String})
    schema = {"metadata": pl.Struct({"check_results": pl.List(check_type)})}
    episodes = pl.scan_ndjson(f"{directory}/*/*/*/*/*.jsonl", schema=schema, include_file_paths="file")
    check = pl.element().struct
    checks = pl.col("metadata").struct.field("check_results")
    verdicts = checks.list.eval(check.field("passed").filter(check.field("role") == "required"))
    pass_count = ((verdicts.list.len() > 0) & verdicts.list.all()).sum().alias("pass_count")
    run_directory = pl.col("file").str.replace(r"/[^/]*$", "")
    return sorted(episodes.group_by(run_directory).agg(pass_count).collect()["pass_count"])


ENGINES = {"duckdb": count_passes_with_duckdb, "polars": count_passes_with_polars}

if __name__ == "__main__":
    print(json.dumps(ENGINES[sys.argv[1]](sys.argv[2])))

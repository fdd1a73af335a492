"""Readers and writers for CSV, Excel, Parquet, JSON tables and DataFrames."""

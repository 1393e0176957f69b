"""Tables with named columns: text, Parquet, Excel and data frames."""

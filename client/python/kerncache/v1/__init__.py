"""The messages of proto/kerncache/v1, as written by generate.sh."""

"""All mutable state of a collection: the connection, the write lock, the data version and the cache."""

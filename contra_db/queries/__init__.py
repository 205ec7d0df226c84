"""The queries on a collection. Each has a module or package with its request class and its search."""

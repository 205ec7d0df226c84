"""The interactive map. The page holds the user's input, and each of its messages is a complete request."""

"""The Contra measure: its grid, the bridging of long steps, its features as tiles, and their distance."""

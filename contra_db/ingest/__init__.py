"""Reads files and tables as fixes, and stores the fixes as trips."""

"""The summary tables that every study gets."""

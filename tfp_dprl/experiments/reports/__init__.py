"""Scores, tables and figures from run folders."""

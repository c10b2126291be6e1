"""Rewrites Python functions so that control flow, stores and calls go through operators."""

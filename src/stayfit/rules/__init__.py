"""Weighted rule trees, found on a graph of rules and held to constraints."""

"""Repeated steps, spans and handlers, and what the slowest of them did."""

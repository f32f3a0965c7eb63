"""Optional rewrites of plain functions. A test holds each one equal to the function it replaces."""

"""Nets as data: layers, noise, heads, and the functions that evaluate them."""

"""Dropout, its mean net, its ensemble and the uncertainty it gives."""

"""Captures: the bytes of a reply that broke, with all that is needed to judge and play it again."""

"""Mending a stream that its reader has begun to get. docs/rescue.md has the rules.

gate     keeps back what would bind the reader to one attempt
shown    reads, after a break, what the reader has
joins    goes on from there with a later attempt, if that proves to be the same answer
prefill  writes the requests that ask for the rest of a text
seams    what each dialect's events and requests mean to these
"""

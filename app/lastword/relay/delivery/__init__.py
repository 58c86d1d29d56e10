"""What of an attempt the client gets, and when. A delivery only decides: `Writer` does the writing.

Each attempt has a delivery of its own. It holds the reply back until it *commits*, which is the
point after which no retry is possible. The modes differ in where that point is, and in what they do
about a reply that broke:

    observe   commits at once; with a retry in hand, at the first content. A break is relayed.
    guard     the same, in whole events. A reply that is not sound ends in an error.
    rescue    guard, behind a gate: it commits only to what a later attempt could go on from.
    hold      guard, but it commits only when the verdict is in.
"""

"""HTTP as the relay sees it, apart from its socket: a request, and a way to answer."""

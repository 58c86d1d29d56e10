"""Who may use what: access tokens, a site's users, and the lending of a server's key."""

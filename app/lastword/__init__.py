"""The Lastword service. Its interface is the `lastword` command and its HTTP routes.

    cli/ ─▶ process/ ─┬─▶ relay/ ─────────┬─▶ upstream/ ─┬─▶ net/
                      ├─▶ api/ ─▶ chat/ ──┘              └─▶ records/
                      └─▶ web/

`relay/` serves a relayed request, `chat/` a hosted agent, and both call models through `upstream/`.
docs/architecture.md has the other folders, and pyproject.toml holds them in layers.
"""

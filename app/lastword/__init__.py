"""The Lastword service. Its interface is the `lastword` command and its HTTP routes.

    cli/ ─▶ server ─▶ main ─┬─▶ relay/ ─▶ transport/     a relayed request
                            ├─▶ api/ ─▶ chat/ ─▶ relay/  our own routes, and hosted agents
                            └─▶ web/                     the pages

`telemetry/` tells of each reply, and `store/` keeps sessions and the stream log. `drill/` is a
stand-in provider, which `demo/` runs. `settings/` and the other modules here serve several parts.
"""

"""HTTP, with no word of models or of settings.

client ─▶ server/ ─▶ a `ClientRequest` and its `Downstream` ─▶ the relay, or `asgi`
a call ─▶ transport/ ─▶ upstream
"""

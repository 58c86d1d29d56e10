"""A turn at work. `loop` reads from top to bottom.

turn ─▶ loop ─┬─▶ rounds ─▶ a model
              └─▶ calls ─▶ toolbox ─▶ a tool, or through `nest` another turn
"""

"""The pages: plain ES modules and CSS in static/, served as they are. See docs/pages.md."""

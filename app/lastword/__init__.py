"""The Lastword service. Its interface is the `lastword` command and its HTTP routes."""

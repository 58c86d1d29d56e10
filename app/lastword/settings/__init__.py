"""The service's settings: what they are (`schema`), and where they come from (`sources`)."""

from lastword.settings.schema import Settings, UpstreamSettings
from lastword.settings.sources import SettingsError, load_settings

__all__ = ["Settings", "SettingsError", "UpstreamSettings", "load_settings"]

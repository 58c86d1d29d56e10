"""OpenTelemetry's spans. Its SDK is imported only where traces are on."""

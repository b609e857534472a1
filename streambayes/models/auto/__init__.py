"""`auto`: forecasts and alarms for a plain number, with no settings."""

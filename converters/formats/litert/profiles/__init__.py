"""LiteRT files for particular devices. See docs/devices.md."""

import converters  # noqa: F401  It turns telemetry off, which must come before OpenVINO's import.

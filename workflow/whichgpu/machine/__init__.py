"""What a machine is: fingerprint, topology, GPU catalogue, telemetry and pasted tool output."""

//! What every server shares: settings, logs, metrics, gRPC status, lease and shutdown.

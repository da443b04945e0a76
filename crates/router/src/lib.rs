//! Matches HTTP calls to triggers and proxies them to function pods.

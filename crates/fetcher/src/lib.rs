//! The sidecar that puts code, Secrets and ConfigMaps into a function pod.

//! Turns Kubernetes namespaces into tenants, and tells subscribers when they come and go.

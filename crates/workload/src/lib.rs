//! The objects that Fissile makes for tenants: pod templates, overlays and service accounts.

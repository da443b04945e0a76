//! Keeps the status of Packages, and the builder's service account.

//! Fission's resource types, defaults, validation and label names.

//! Runs function pods: warm pools, cold starts, slots and reaping.

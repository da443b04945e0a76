//! The signed request with which the executor has a fetcher load a function.

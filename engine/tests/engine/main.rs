//! The engine's promises, tested through its public API on every I/O backend.

#[path = "../support/mod.rs"]
mod support;

mod child;
mod numbered;
mod site;

mod any_size;
mod bad_input;
mod blocks;
mod caching;
mod calls;
mod concurrency;
mod damage;
mod disk_space;
mod executors;
mod good_guest;
mod ids;
mod levels;
mod memory_budget;
mod memory_hits;
mod read_only;
mod readers;
mod restarts;
mod writers;

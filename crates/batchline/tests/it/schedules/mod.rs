//! Schedules on real coordinators, and backfills.

mod each;
mod firing;

mod crashes;
mod job;

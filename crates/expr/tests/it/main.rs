mod forms;
mod limits;
mod postgres;
mod processors;
mod samples;
mod support;
mod totals;

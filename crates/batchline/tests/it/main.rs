//! The `batchline` command, as real processes against real servers.

mod bad_input;
mod calls;
mod chaos;
mod checking;
mod cluster;
mod command;
mod compressed;
mod crashes;
mod documents;
mod drafting;
mod exporting;
mod jobs;
mod limits;
mod loading;
mod manual;
mod operation;
mod own;
mod paging;
mod private_postgres;
mod records;
mod rows;
mod settlement;
mod support;
mod tables;
mod typed;
mod writing;

mod bad_rows;
mod codec;
mod fixture;
mod once;
mod open;
mod tasklet;

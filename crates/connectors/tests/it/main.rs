mod csv;
mod postgres;

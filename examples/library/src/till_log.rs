//! A reader for lines such as `ada spent 12050`, from the file that the job's parameter `log` names.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
};

use batchline::{Context, Error, NoOptions, Reader, Result};

use crate::Sale;

pub(crate) struct TillLog {
    file: BufReader<File>,
    offset: u64,
}

impl Reader for TillLog {
    type Options = NoOptions;
    type Item = Sale;
    type Checkpoint = u64;

    fn open(_: &NoOptions, from: Option<u64>, cx: &Context) -> Result<TillLog> {
        let path: String = cx.value("log")?;
        let mut file =
            File::open(&path).map_err(|error| Error::fatal(format!("cannot open {path}: {error}")))?;
        let offset = from.map_or(Ok(0), |offset| file.seek(SeekFrom::Start(offset)))?;
        tracing::info!("reading the till log from byte {offset}");
        Ok(TillLog { file: BufReader::new(file), offset })
    }

    fn next(&mut self) -> Result<Option<Sale>> {
        let mut line = String::new();
        self.offset += self.file.read_line(&mut line)? as u64;
        if line.is_empty() {
            return Ok(None);
        }
        let parts = line.trim_end().split_once(" spent ");
        let sale = parts
            .and_then(|(member, cents)| Some(Sale { member: member.into(), cents: cents.parse().ok()? }));
        sale.map(Some).ok_or_else(|| Error::row(format!("{line:?} is not a sale")))
    }

    fn checkpoint(&self) -> u64 {
        self.offset
    }
}

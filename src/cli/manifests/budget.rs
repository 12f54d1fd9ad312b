//! Keeps an estimate of the memory that the files of one command take, and enforces its limits.

use anyhow::bail;

use crate::manifest::limits::{FILE_KEPT_BYTES, KEPT_BYTES, MIB};

#[derive(Default)]
pub struct Budget {
    /// This covers the resources so far and the current file.
    kept_bytes: usize,
    /// This is the part of `kept_bytes` that the earlier files take.
    kept_by_earlier_files: usize,
}

impl Budget {
    pub fn begin_file(&mut self) {
        self.kept_by_earlier_files = self.kept_bytes;
    }

    pub fn reserve(&mut self, bytes: usize) -> anyhow::Result<()> {
        self.kept_bytes += bytes;
        if self.kept_bytes - self.kept_by_earlier_files > FILE_KEPT_BYTES {
            let most = FILE_KEPT_BYTES / MIB;
            bail!("its resources take more than {most} MiB of memory; split it into several files");
        }
        if self.kept_bytes > KEPT_BYTES {
            let most = KEPT_BYTES / MIB;
            bail!("the resources so far take more than {most} MiB of memory; give fewer at a time");
        }
        Ok(())
    }

    pub fn release(&mut self, bytes: usize) {
        self.kept_bytes -= bytes;
    }
}

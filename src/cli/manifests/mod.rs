//! Reads Tablekeeper's resources from files and folders, for `validate` and `plan`.

mod files;
mod load;
mod problem;

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;

use self::load::Loader;
pub use self::{
    load::{Manifest, Manifests},
    problem::{Problem, Problems, Source},
};
use crate::api::API_VERSION;

#[derive(Args)]
pub struct FileFlags {
    /// A file, a folder with all below it, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    filenames: Vec<PathBuf>,
    /// Folders are always read whole
    #[arg(short = 'R', long, hide = true)]
    recursive: bool,
}

impl FileFlags {
    /// Fails if a file cannot be opened or is too large, or if no file has a resource of ours.
    pub fn read(&self) -> anyhow::Result<Manifests> {
        let mut loader = Loader::new();
        for file in files::find(&self.filenames)? {
            if loader.manifests.problems.is_full() {
                break;
            }
            let name = files::name(&file);
            let context = || format!("cannot read {name}");
            let bytes = files::read(&file).with_context(context)?;
            loader.add_file(&name, bytes).with_context(context)?;
        }
        let manifests = loader.manifests;
        if manifests.problems.is_empty() && manifests.count() == 0 {
            bail!("found no Engine, Table or AlterJob of {API_VERSION}");
        }
        Ok(manifests)
    }
}

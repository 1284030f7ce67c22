//! The world outside the cluster, as a folder that outlives every replica.
//!
//! | In the folder | |
//! |---|---|
//! | `journal` | A line `<replica> <what> <object>` for each thing that happens |
//! | `disks/<id>` | A disk. Its id begins with its token |
//! | `unlisted/<id>` | A disk that exists, but that the cloud does not show yet |
//! | `locks/<object>` | Locked during a hook. The kernel unlocks it when a process dies |

use std::{
    fs::{self, File, TryLockError},
    io::{Result, Write},
    path::PathBuf,
};

#[derive(Clone)]
pub struct Outside {
    pub folder: PathBuf,
    pub replica: String,
}

pub struct Entered(File);

impl Drop for Entered {
    /// Closing is not enough: a process that another test is just starting has a copy of the file, and so the lock.
    fn drop(&mut self) {
        self.0.unlock().expect("the lock file is open");
    }
}

impl Outside {
    pub fn note(&self, what: &str, object: &str) -> Result<()> {
        let mut journal = File::options().create(true).append(true).open(self.folder.join("journal"))?;
        journal.write_all(format!("{} {what} {object}\n", self.replica).as_bytes())
    }

    /// Notes an overlap if somebody still holds what an earlier call for this object returned.
    pub fn enter(&self, object: &str) -> Result<Entered> {
        let lock = File::create(self.folder.join("locks").join(object))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => self.note("overlap", object)?,
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(Entered(lock))
    }

    /// The ids in `disks` or `unlisted`.
    pub fn list(&self, place: &str) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.folder.join(place))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}

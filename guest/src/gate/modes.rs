//! Changes a mode for the caller.
//!
//! A set-id bit is ordinary for a folder or in an archive, and must not hold for a file, so it is
//! left out. A guarded file's mode is a part of its version, and changes in a draft.

use std::ffi::CString;
use std::path::PathBuf;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{PathAccess, Question, Ruling};
use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::find::Handle;
use super::{Answer, Call, DONE};
use crate::confine::SET_ID;

/// The kernel's limit on the value of an attribute.
const LARGEST_ATTRIBUTE: u64 = 64 << 10;

impl Call<'_> {
    pub(super) fn change_mode(
        &mut self,
        (path, mut file): (PathBuf, Handle),
        mode: u64,
    ) -> Result<Answer> {
        self.may_write_at_all()?;
        if self.has_skipped(&path) {
            return Ok(DONE);
        }
        self.fence_allows_on(&path, &file, PathAccess::Write)?;
        let is_guarded = self.is_guarded(&path, &file)?;
        let mode = match file.kind() {
            FileType::Symlink => return Err(Errno::OPNOTSUPP),
            // The host could no longer read the settings in it.
            FileType::Directory if is_guarded && mode & 0o500 != 0o500 => return Err(Errno::PERM),
            // Any user of the host could add settings to it.
            FileType::Directory if is_guarded => mode as u32 & 0o7775,
            FileType::Directory => mode as u32 & 0o7777,
            _ => mode as u32 & 0o7777 & !SET_ID,
        };
        let is_same = u32::from(file.about.stx_mode) & 0o7777 == mode && !file.is_cover;
        let mut change = if is_same {
            Default::default()
        } else {
            self.will_alter(&path, &file, Access::empty())
        };
        if is_guarded && !file.kind().is_dir() {
            if is_same {
                return Ok(DONE);
            }
            self.may_use(&file, Access::READ_OK)?;
            let _names = self.lock_name_of(&path, &file)?;
            let question =
                Question::Write { path: WirePath::new(path), creates: false, is_exclusive: false };
            if let Ruling::Draft { name, .. } = self.ask(question)? {
                // The brain judges a draft when its writer closes it.
                let open = |access| self.open_draft(&name, access, None);
                let draft = open(OFlags::WRONLY).or_else(|_| open(OFlags::PATH))?;
                file = Handle::of(draft.ok_or(Errno::BUSY)?)?;
                change.opened(&file.fd, OFlags::WRONLY);
            }
        }
        if mode & 0o111 != 0 {
            // The caller may be about to run a file that another of our threads has not yet closed.
            drop(self.gate.giving.write());
        }
        let mode = Mode::from_raw_mode(mode);
        change.make(|| fs::chmodat(&self.gate.own_files, file.number(), mode, AtFlags::empty()))?;
        Ok(DONE)
    }

    /// An ACL sets the mode too. Where there is none, programs set the mode itself.
    pub(super) fn set_attribute(
        &mut self,
        (path, file): (PathBuf, Handle),
        [name, value, size, flags]: [u64; 4],
    ) -> Result<Answer> {
        self.may_write_at_all()?;
        self.fence_allows_on(&path, &file, PathAccess::Write)?;
        let name = CString::new(self.caller.text(name)?).map_err(|_| Errno::INVAL)?;
        if size > LARGEST_ATTRIBUTE {
            return Err(Errno::TOOBIG);
        }
        if name.as_bytes().starts_with(b"system.") && self.is_guarded(&path, &file)? {
            return Err(Errno::OPNOTSUPP);
        }
        let mut bytes = vec![0; size as usize];
        self.caller.read(value, &mut bytes)?;
        let flags = XattrFlags::from_bits_retain(flags as u32);
        let mut change = match name.as_bytes() {
            b"system.posix_acl_access" => self.will_alter(&path, &file, Access::empty()),
            _ => Default::default(),
        };
        change.make(|| fs::setxattr(hotcell_fs::handle_path(&file.fd), name, &bytes, flags))?;
        Ok(DONE)
    }

    pub(super) fn holds_settings(&self, folder: &std::path::Path) -> bool {
        let interest = self.view.interest(folder);
        interest.is_protected_folder || (interest.is_hosts && folder.ends_with(".git"))
    }

    fn is_guarded(&self, path: &std::path::Path, file: &Handle) -> Result<bool> {
        Ok(match file.kind() {
            // Its path may end in `..`.
            FileType::Directory => self.holds_settings(&self.path_of(&file.fd)?),
            _ => file.about.stx_nlink > 0 && self.view.interest(path).is_guarded,
        })
    }
}

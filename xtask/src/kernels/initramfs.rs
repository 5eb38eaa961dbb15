//! The guest's only file system: busybox, the tests and their libraries.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::project::run;

/// The line that `init.sh` prints if no test failed.
pub const ALL_PASSED: &str = "every suite passed";

pub fn build(tests: &[PathBuf], args: &[&str], dir: &Path) -> Result<PathBuf> {
    let (root, archive) = (dir.join("root"), dir.join("initramfs.cpio"));
    let _ = fs::remove_dir_all(&root);
    let busybox = super::find_tool("busybox").context("cannot find busybox")?;
    install(&busybox, &root.join("bin/busybox"), &root)?;
    for test in tests {
        install(test, &root.join("tests").join(test.file_name().unwrap_or_default()), &root)?;
    }
    fs::write(root.join("args"), args.join("\0"))?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    let mut pack = Command::new(busybox);
    pack.args(["sh", "-c", "busybox find . | busybox cpio -o -H newc"]).current_dir(&root);
    run(pack.stdout(File::create(&archive)?))?;
    fs::remove_dir_all(&root)?;
    Ok(archive)
}

/// Copies a program to `to`, and the libraries that it loads to their places under `root`.
fn install(program: &Path, to: &Path, root: &Path) -> Result<()> {
    copy(program, to)?;
    // For a static program `ldd` fails, and lists nothing.
    let listing = Command::new("ldd").arg(program).output()?.stdout;
    for word in String::from_utf8_lossy(&listing).split_whitespace() {
        if let Some(relative) = word.strip_prefix('/') {
            copy(Path::new(word), &root.join(relative))?;
        }
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

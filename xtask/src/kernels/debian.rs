//! Fetching a kernel from Debian's archive. Nothing is installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::project::{output, run};

const FLAVOUR: &str = "-cloud-amd64-unsigned";

/// The newest image of a series such as `6.1`. It is downloaded into `dir` once.
pub fn kernel(series: &str, dir: &Path) -> Result<PathBuf> {
    let is_series = series.split('.').map(str::parse::<u32>).filter(Result::is_ok).count() == 2;
    let is_series = is_series && series.matches('.').count() == 1;
    ensure!(is_series, "{series:?} is not a kernel series: give two numbers, such as 6.1");
    let image = dir.join(format!("vmlinuz-{series}"));
    if !image.exists() {
        let (package, scratch) = (newest_package(series)?, dir.join("download"));
        let _ = fs::remove_dir_all(&scratch);
        fs::create_dir(&scratch)?;
        run(Command::new("apt-get").args(["download", &package]).current_dir(&scratch))
            .context("cannot download the kernel: run `apt-get update` and try again")?;
        run(Command::new("dpkg-deb").arg("--extract").arg(find(&scratch, ".deb")?).arg(&scratch))?;
        fs::rename(find(&scratch.join("boot"), "vmlinuz-")?, &image)?;
        fs::remove_dir_all(&scratch)?;
    }
    Ok(image)
}

fn newest_package(series: &str) -> Result<String> {
    let prefix = format!("linux-image-{series}.");
    let names = output(Command::new("apt-cache").args(["pkgnames", &prefix]))?;
    let version = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let newest = names.lines().filter(|name| name.ends_with(FLAVOUR)).max_by_key(version);
    newest.map(String::from).with_context(|| {
        format!("apt knows no {prefix}*{FLAVOUR}: run `apt-get update`; Debian 12 has 6.1 and 6.12")
    })
}

/// The file in `dir` whose name contains `part`.
fn find(dir: &Path, part: &str) -> Result<PathBuf> {
    let mut entries = fs::read_dir(dir)?.flatten();
    let entry = entries.find(|entry| entry.file_name().to_string_lossy().contains(part));
    Ok(entry.with_context(|| format!("there is no *{part}* in {}", dir.display()))?.path())
}

//! What this kernel and container allow, and the defaults that follow from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::Result;
use crate::limits::{MAX_DEFAULT_MEMORY_BYTES, MIN_MEMORY_BYTES};

/// What the engine finds on this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Host {
    /// The kernel's release.
    pub kernel: String,
    /// The CPUs that this process may use, within its affinity and its cgroup's quota.
    pub cpus: usize,
    /// The machine's memory.
    pub ram_bytes: u64,
    /// The memory limit of this process's cgroup, if it is below the machine's memory.
    pub cgroup_memory_bytes: Option<u64>,
    /// Whether a ring can be made and used, or why not.
    pub io_uring: Result<()>,
    /// Whether the arena can have transparent huge pages.
    pub huge_pages: bool,
    /// The limit on open files, if there is one.
    pub open_files: Option<u64>,
    /// The budget of an engine that is given none.
    pub default_memory_bytes: u64,
    /// Where an engine that is given no folder keeps its scratch files.
    pub default_scratch: PathBuf,
}

impl Host {
    /// Looks at the machine. It changes nothing.
    pub fn inspect() -> Self {
        let huge_pages = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpus: cpus(),
            ram_bytes: ram_bytes(),
            cgroup_memory_bytes: cgroup_memory_bytes(),
            io_uring: crate::io::probe_ring(),
            huge_pages: huge_pages.is_ok_and(|setting| !setting.contains("[never]")),
            open_files: open_files(),
            default_memory_bytes: default_memory_bytes(),
            default_scratch: default_scratch(),
        }
    }
}

pub(crate) fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn open_files() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub(crate) fn file_size_limit() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

fn ram_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram.saturating_mul(info.mem_unit.into())
}

/// The lowest limit on the way from this process's cgroup to the root, under cgroup v2 or v1.
fn cgroup_memory_bytes() -> Option<u64> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limit_files = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = Path::new(group).ancestors();
        Some(groups.map(move |group| Path::new(root).join(group).join(file)))
    });
    (limit_files.flatten())
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
        .filter(|&limit| limit < ram_bytes())
}

pub(crate) fn default_memory_bytes() -> u64 {
    (cgroup_memory_bytes().unwrap_or_else(ram_bytes) / 4)
        .clamp(MIN_MEMORY_BYTES, MAX_DEFAULT_MEMORY_BYTES)
}

/// A spill to tmpfs frees no memory, so the system's temp folder is used only when it is a disk.
pub(crate) fn default_scratch() -> PathBuf {
    let (temp, var_tmp) = (std::env::temp_dir(), Path::new("/var/tmp"));
    let writable = rustix::fs::access(var_tmp, rustix::fs::Access::WRITE_OK).is_ok();
    if is_tmpfs(&temp) && writable { var_tmp.into() } else { temp }
}

pub(crate) fn is_tmpfs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|fs| fs.f_type == libc::TMPFS_MAGIC)
}

/// A small number that differs between threads, for spreading them over caches and cores.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

//! How much memory this process may use.

use rustix::process::{Resource, getrlimit};

/// The program itself, its threads, and its buffers of fixed size.
const FIXED: u64 = 16 << 20;

/// What the budgets are shares of: the machine's memory, or the lowest limit that is set on this
/// process, less what no budget counts.
pub(crate) fn available() -> usize {
    let shares = usable_shares(|kind| getrlimit(kind).current);
    let lowest = shares.into_iter().flatten().chain(cgroup_limits()).fold(physical(), u64::min);
    usize::try_from(for_budgets(lowest)).unwrap_or(usize::MAX)
}

/// Has the allocator map memory only as it needs it, where a limit counts what is mapped. It would
/// otherwise find no room for an arena under a low limit, and waste most of each mapping instead.
#[cfg(feature = "mimalloc")]
#[allow(unsafe_code)]
pub(crate) fn fit_allocator() {
    use libmimalloc_sys::{mi_option_arena_eager_commit, mi_option_set};
    if getrlimit(Resource::Data).current.is_some() {
        // SAFETY: it takes no pointer, and the program has not started a second thread yet.
        unsafe { mi_option_set(mi_option_arena_eager_commit, 0) }
    }
}

/// An allocator maps far more than it uses, and reserves addresses for more again.
fn usable_shares(limit: impl Fn(Resource) -> Option<u64>) -> [Option<u64>; 2] {
    [(Resource::Data, 2), (Resource::As, 4)].map(|(kind, parts)| Some(limit(kind)? / parts))
}

/// A quarter is left for the allocator's slack and the kernel's sockets.
fn for_budgets(limit: u64) -> u64 {
    (limit - limit / 4).saturating_sub(FIXED).max(limit / 4)
}

#[allow(unsafe_code)]
fn physical() -> u64 {
    // SAFETY: sysconf takes no pointer and has no precondition.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).map_or(u64::MAX, |pages| pages * rustix::param::page_size() as u64)
}

#[cfg(target_os = "linux")]
fn cgroup_limits() -> Vec<u64> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let read = |file| std::fs::read_to_string(file).ok()?.trim().parse().ok();
    limit_files(&membership).into_iter().filter_map(read).collect()
}

#[cfg(not(target_os = "linux"))]
fn cgroup_limits() -> Vec<u64> {
    Vec::new()
}

/// The limit of each cgroup that the process is in, and of each above it (cgroups(7)).
#[cfg(target_os = "linux")]
fn limit_files(membership: &str) -> Vec<String> {
    let mut files = Vec::new();
    for line in membership.lines() {
        let (mount, file, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", "memory.max", path),
            [_, "memory", path] => ("/memory", "memory.limit_in_bytes", path),
            _ => continue,
        };
        for group in std::path::Path::new(path).ancestors() {
            files.push(format!("/sys/fs/cgroup{mount}{}", group.join(file).display()));
        }
    }
    files
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn the_budgets_leave_room_for_what_they_do_not_count() {
        assert_eq!([16, 64, 1024].map(|mib| super::for_budgets(mib << 20) >> 20), [4, 32, 752]);
        assert_eq!(super::usable_shares(|_| Some(512)), [Some(256), Some(128)]);
    }

    #[test]
    fn limits_are_sought_in_each_ancestor_under_both_cgroup_versions() {
        assert_eq!(
            super::limit_files("5:cpu:/x\n4:memory:/\n0::/system.slice/culex.service\n"),
            [
                "/sys/fs/cgroup/memory/memory.limit_in_bytes",
                "/sys/fs/cgroup/system.slice/culex.service/memory.max",
                "/sys/fs/cgroup/system.slice/memory.max",
                "/sys/fs/cgroup/memory.max",
            ]
        );
    }
}

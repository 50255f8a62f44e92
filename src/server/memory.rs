//! How much memory this process may use.

use rustix::process::{Resource, getrlimit};

/// The machine's memory, or the lowest limit that is set on this process.
pub(crate) fn available() -> usize {
    let resource_limits = [Resource::As, Resource::Data].map(|kind| getrlimit(kind).current);
    let lowest =
        resource_limits.into_iter().flatten().chain(cgroup_limits()).fold(physical(), u64::min);
    usize::try_from(lowest).unwrap_or(usize::MAX)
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

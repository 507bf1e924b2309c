//! How much more memory this process could take, on its machine and within its job's limits.

use std::path::Path;

/// The names of a control group's memory files, which differ between the kernel's two versions.
struct Version {
    limits: &'static [&'static str],
    usage: &'static str,
    /// The lines of `memory.stat` that count cached files, which the kernel drops to make room.
    cached: [&'static str; 2],
}

const V1: Version = Version {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cached: ["total_active_file", "total_inactive_file"],
};
const V2: Version = Version {
    // Above `memory.high` a job is not killed, but it is slowed to a crawl.
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cached: ["active_file", "inactive_file"],
};

/// The bytes that would still be free if this process went back to its peak. It is the least that
/// the machine, any control group above the process, and `ulimit -v` and `-d` leave. `None` where
/// there is no `/proc` to ask.
pub fn spare_memory() -> Option<u64> {
    spare(&|path| std::fs::read_to_string(path).ok())
}

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn spare(read: Read<'_>) -> Option<u64> {
    let proc = |name: &str| read(&Path::new("/proc").join(name));
    let (status, limits) = (proc("self/status")?, proc("self/limits").unwrap_or_default());
    let own = |name| Some(number(&status, name)? << 10);
    let mut rooms = vec![number(&proc("meminfo")?, "MemAvailable:")? << 10];
    for (limit, used) in [("Max address space", "VmSize:"), ("Max data size", "VmData:")] {
        rooms.extend(
            number(&limits, limit).zip(own(used)).map(|(it, used)| it.saturating_sub(used)),
        );
    }
    let (groups, mounts) = (proc("self/cgroup"), proc("self/mountinfo"));
    for mount in mounts.iter().flat_map(|mounts| mounts.lines()) {
        rooms.extend(groups.as_ref().and_then(|groups| room_in_groups(mount, groups, read)));
    }
    // A checkpoint comes between two steps, when a step's own memory is free for a moment.
    let to_peak = own("VmHWM:").zip(own("VmRSS:")).map(|(peak, now)| peak.saturating_sub(now));
    Some(rooms.into_iter().min()?.saturating_sub(to_peak.unwrap_or(0)))
}

/// The least room in this process's group and those above it, if a line of `mountinfo` shows them.
fn room_in_groups(mount: &str, groups: &str, read: Read<'_>) -> Option<u64> {
    let (place, kind) = mount.split_once(" - ")?;
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let (version, is_ours): (_, &dyn Fn(&str) -> bool) = match Vec::from_iter(kind.split(' '))[..] {
        ["cgroup2", ..] => (V2, &str::is_empty),
        ["cgroup", _, options] if has_memory(options) => (V1, &has_memory),
        _ => return None,
    };
    let mut memberships = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = memberships.find(|(controllers, _)| is_ours(controllers))?;
    // A container mounts only its own part of the tree, which begins at `root`.
    let mut fields = place.split(' ').skip(3);
    let (root, top) = (fields.next()?, Path::new(fields.next()?));
    let own = top.join(Path::new(group).strip_prefix(root).ok()?);
    let folders = own.ancestors().take_while(|folder| folder.starts_with(top));
    folders.filter_map(|folder| room_in_group(folder, &version, read)).min()
}

fn room_in_group(folder: &Path, version: &Version, read: Read<'_>) -> Option<u64> {
    let value = |name: &str| number(&read(&folder.join(name))?, "");
    let limit = version.limits.iter().filter_map(|name| value(name)).min()?;
    let stat = read(&folder.join("memory.stat")).unwrap_or_default();
    let cached = version.cached.iter().filter_map(|name| number(&stat, name)).sum();
    Some(limit.saturating_sub(value(version.usage)?.saturating_sub(cached)))
}

/// The number after `name` at the start of a line. `None` for a word such as "max" or "unlimited".
fn number(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    const MACHINE: [(&str, &str); 2] = [
        ("/proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:  8000 kB\n"),
        ("/proc/self/status", "VmSize:\t 3 kB\nVmHWM:\t 2 kB\nVmRSS:\t 2 kB\n"),
    ];

    fn spare(files: &[(&str, &str)]) -> Option<u64> {
        let all = || files.iter().chain(&MACHINE);
        super::spare(&|path| Some(all().find(|(name, _)| Path::new(name) == path)?.1.into()))
    }

    #[test]
    fn without_limits_it_is_what_the_machine_has_free_at_the_peak() {
        assert_eq!(spare(&[]), Some(8000 << 10));
        let past_its_peak = ("/proc/self/status", "VmHWM:\t 3000 kB\nVmRSS:\t 1000 kB\n");
        assert_eq!(spare(&[past_its_peak]), Some(6000 << 10));
        assert_eq!(super::spare(&|_| None), None);
        assert_eq!(super::spare_memory().is_some(), cfg!(target_os = "linux"));
    }

    #[test]
    fn a_limit_on_the_job_binds_its_tasks_and_cached_files_do_not_count() {
        let slurm = [
            ("/proc/self/cgroup", "0::/job_7/step_0\n"),
            ("/proc/self/mountinfo", "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("/cg/job_7/step_0/memory.max", "max\n"),
            ("/cg/job_7/step_0/memory.current", "10\n"),
            ("/cg/job_7/memory.max", "1000\n"),
            ("/cg/job_7/memory.high", "max\n"),
            ("/cg/job_7/memory.current", "900\n"),
            ("/cg/job_7/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n"),
        ];
        assert_eq!(spare(&slurm), Some(600));
        assert_eq!(spare(&[&[("/cg/job_7/memory.high", "500\n")], &slurm[..]].concat()), Some(100));
    }

    #[test]
    fn a_container_on_the_first_version_sees_only_its_own_group() {
        let docker = [
            ("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n"),
            ("/proc/self/mountinfo", "9 1 0:3 /docker/abc /cg/memory ro - cgroup cgroup rw,memory"),
            ("/cg/memory/memory.limit_in_bytes", "1000\n"),
            ("/cg/memory/memory.usage_in_bytes", "700\n"),
            ("/cg/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
        ];
        assert_eq!(spare(&docker), Some(400));
    }

    #[test]
    fn ulimit_counts_too() {
        let limits =
            "Max data size  unlimited  unlimited  bytes\nMax address space  5000  9000  bytes";
        assert_eq!(spare(&[("/proc/self/limits", limits)]), Some(5000 - 3 * 1024));
    }
}

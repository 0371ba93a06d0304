//! The memory that this job may use on this node.

use std::fs;
use std::path::Path;

/// The least of the node's memory, what Slurm's variables gave, and the limits of the cgroups.
pub fn limit_bytes(from_slurm: Option<u64>) -> u64 {
    let system = rustix::system::sysinfo();
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [from_slurm, cgroup_limit(Path::new("/sys/fs/cgroup"), &membership)];
    limits.into_iter().flatten().fold(system.totalram * u64::from(system.mem_unit), u64::min)
}

/// A step's own cgroup is often unlimited, and the job's is an ancestor of it.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let files: &[_] = match controllers {
            "" => &["memory.max", "memory.high"],
            _ if controllers.split(',').any(|name| name == "memory") => &["memory.limit_in_bytes"],
            _ => &[],
        };
        let folders = Path::new(group).ancestors().map(|group| root.join(controllers).join(group));
        let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    membership.lines().filter_map(of_hierarchy).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().map(|(name, text)| (root.path().join(name), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_limit(root.path(), membership)
    }

    #[test]
    fn the_jobs_limit_counts_for_its_steps_in_both_versions() {
        let unified = [("job_7/memory.max", "4096\n"), ("job_7/step_0/memory.max", "max\n")];
        assert_eq!(limit("0::/job_7/step_0\n", &unified), Some(4096));
        assert_eq!(limit("0::/job_8/step_0\n", &unified), None);
        let legacy = [("memory/slurm/job_7/memory.limit_in_bytes", "512\n")];
        assert_eq!(limit("3:cpuset:/x\n2:memory:/slurm/job_7/step_0\n", &legacy), Some(512));
    }
}
